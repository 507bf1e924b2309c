"""Messages go to the `callbox` logger, or to standard error while no handler would take them."""

import sys


def report(is_warning: bool, message: str, plugin: str | None = None) -> None:
    """`plugin` names the plugin that the message is from or about, as a field of the record."""
    # Keeps the order in a shared terminal, and a signal may be about to end the process.
    try:  # noqa: SIM105
        sys.stdout.flush()
    except (OSError, ValueError, AttributeError):
        pass
    # Importing `logging` takes longer than opening a run, and until it is there is no handler.
    if logging := sys.modules.get("logging"):
        logger = logging.getLogger("callbox")
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)
        level = logging.WARNING if is_warning else logging.INFO
        if logger.hasHandlers() or not logger.isEnabledFor(level):
            logger.log(level, "%s", message, extra={"plugin": plugin})
            return
    label = "warning: " if is_warning else ""
    _print(f"callbox: {label}{message}")


def _print(line: str) -> None:
    tqdm = getattr(sys.modules.get("tqdm"), "tqdm", None)
    if tqdm and getattr(tqdm, "_instances", None):
        # A progress bar leaves its line open. This clears the bar, and draws it again below.
        with tqdm.external_write_mode(sys.stderr):
            print(line, file=sys.stderr, flush=True)
    else:
        print(line, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    report(True, message)


def warn_inexact(cause: str, remedy: str = "") -> None:
    """Says why a resumed run will not equal an uninterrupted one."""
    remedy = remedy and f"; {remedy}"
    warn(f"{cause}, so the resumed run is valid but not identical to an uninterrupted one{remedy}")
