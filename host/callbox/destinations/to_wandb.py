"""Delivers a tracker journal to Weights & Biases."""

import html
import io
import os
from pathlib import Path
from typing import Any

from callbox_journal import (
    Attempt,
    Call,
    Journal,
    RefusalError,
    address,
    keep_secret,
    key_in_file,
    main,
    offer_credentials,
    say,
)

MAX_TAG_LENGTH = 64
NO_KEY = "there is no W&B key, so set `key_path` or WANDB_API_KEY, or run `wandb login`"


def deliver(journal: Journal) -> None:
    # The trainer's own use of the SDK is no business of this process.
    for variable in ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID"):
        os.environ.pop(variable, None)
    session = None
    for batch in journal.batches():
        attempt, newest = batch[0].attempt, journal.newest(batch[0].attempt)
        mode = choose_mode(attempt, newest)
        if session and session.identity != (attempt.id, mode):
            session.close()
            session = None
        session = session or Session(journal, newest, mode)
        for call in batch:
            session.send(call)
    if session:
        session.close()


def choose_mode(attempt: Attempt, newest: Attempt) -> str:
    """Calls are uploaded only if syncing was on when they were made, and is on now."""

    def modes(attempt: Attempt) -> set[str | None]:
        return {attempt.options.get("mode"), attempt.variable("WANDB_MODE")}

    if "disabled" in modes(attempt):
        return "disabled"
    chosen = {*modes(attempt), *modes(newest), os.environ.get("WANDB_MODE")}
    return "online" if chosen <= {None, "", "online", "run", "shared"} else "offline"


class Session:
    """A W&B run, from `wandb.init` to `finish`."""

    def __init__(self, journal: Journal, attempt: Attempt, mode: str) -> None:
        self.identity = attempt.id, mode
        self._journal = journal
        self._run = None if mode == "disabled" else start(attempt, mode, journal.folder)
        self._last: Call | None = None

    def send(self, call: Call) -> None:
        self._last = call
        if self._run and call.name == "log":
            # W&B drops a row whose own step it has had, so numbering the rows makes it safe to
            # send one again. Training's step goes back after a resume, and cannot serve for that.
            row = call.row if call.attempt.header.get("numbered") else None
            values = {**call.values, "epoch": call.epoch, "step": call.step}
            values.update((name, as_media(shown)) for name, shown in call.media.items())
            self._run.log(values, step=row, commit=True)
        elif self._run and call.name == "summarize":
            self._run.summary.update(call.values)

    def close(self) -> None:
        """The SDK says only here that all has arrived, so only here is progress recorded."""
        if not self._last:
            return
        if run := self._run:
            if run.settings.mode == "offline":
                say("info", f"the offline W&B run is in {Path(run.dir).parent}")
            is_finished = self._last.name == "finish"
            if not is_finished:
                run.mark_preempting()
            run.finish(exit_code=0 if is_finished else 1)
        self._journal.record(self._last)


def as_media(shown: bytes | str) -> Any:
    """None for a picture that cannot be read, which must not hold up the rest of the journal."""
    import wandb

    if isinstance(shown, str):
        return wandb.Html(f"<pre>{html.escape(shown)}</pre>", data_is_not_path=True)
    try:
        from PIL import Image

        return wandb.Image(Image.open(io.BytesIO(shown), formats=["PNG"]))
    except ImportError:
        say("warning", "W&B takes pictures only after `pip install pillow`")
    except Exception as error:
        say("warning", f"a picture was left out: {error}")
    return None


def start(attempt: Attempt, mode: str, folder: Path) -> Any:
    if base_url := address(attempt, "WANDB_BASE_URL"):
        os.environ["WANDB_BASE_URL"] = base_url
    offer_credentials(base_url, "WANDB_BASE_URL", ["WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"])
    try:
        import wandb
    except ImportError:
        raise RefusalError("the W&B SDK is missing, so run `pip install wandb`") from None

    def option(name: str, variable: str = "") -> Any:
        return attempt.options.get(name) or attempt.variable(variable)

    settings = wandb.Settings(
        api_key=find_key(attempt) if mode == "online" else None,
        # The host ends this process at its own deadline.
        init_timeout=365 * 86400,
        finish_timeout=3600,
        finish_timeout_raises=True,
        # These would describe this process, and can query a cloud's metadata address.
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        disable_code=True,
        disable_git=True,
        console="off",
        silent=True,
    )
    try:
        run = wandb.init(
            id=attempt.id,
            name=attempt.name,
            project=option("project", "WANDB_PROJECT"),
            entity=option("entity", "WANDB_ENTITY"),
            group=option("group", "WANDB_RUN_GROUP"),
            job_type=option("job_type"),
            # The standard plugin refuses a bad tag, but another plugin's may be in the journal.
            tags=[str(tag)[:MAX_TAG_LENGTH] for tag in option("tags") or () if tag] or None,
            config=attempt.header["hyperparameters"],
            mode=mode,
            dir=str(folder),
            resume="allow",
            reinit="create_new",
            allow_val_change=True,
            settings=settings,
        )
    except wandb.Error as error:
        if "no api key" in str(error).lower():
            raise RefusalError(NO_KEY) from None
        raise
    run.define_metric("*", step_metric=option("axis") or "step")
    return run


def find_key(attempt: Attempt) -> str | None:
    """None leaves the SDK to use the user's login."""
    if key := key_in_file(attempt, "wandb_key") or keep_secret(os.environ.get("WANDB_API_KEY")):
        return key
    netrc = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    if "WANDB_IDENTITY_TOKEN_FILE" in os.environ or netrc.exists():
        return None
    raise RefusalError(NO_KEY)


if __name__ == "__main__":
    main("W&B", deliver)
