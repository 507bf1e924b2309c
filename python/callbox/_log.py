"""Messages go to the `callbox` logger, or to standard error while no handler would take them."""

import contextlib
import logging
import sys

logger = logging.getLogger("callbox")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def report(is_warning: bool, message: str) -> None:
    # Keeps the order in a shared terminal, and a signal may be about to end the process.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    level = logging.WARNING if is_warning else logging.INFO
    if logger.hasHandlers():
        logger.log(level, "%s", message)
    elif logger.isEnabledFor(level):
        label = "warning: " if is_warning else ""
        print(f"callbox: {label}{message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    report(True, message)
