"""Delivers a tracker journal, read from standard input, to Weights & Biases."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

# How long this may outlive the process that started it.
ORPHAN_SECONDS = 60


class RefusalError(Exception):
    """Something for the user to put right."""


class Delivery:
    def __init__(self, folder: str) -> None:
        self.key: str | None = None
        self._folder = folder
        self._attempt: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        self._run: Any = None
        self._is_finished = False

    def take(self, line: dict[str, Any]) -> None:
        call, values = line["call"], line.get("values")
        if call == "attempt":
            if line["id"] != self._attempt.get("id"):
                self.close()
            self._attempt = line
            return
        if call == "open":
            self._options = values or {}
        run = self._run = self._run or self._start()
        self._is_finished = call == "finish"
        if call == "log":
            # W&B drops a step of its own that goes back, as ours does after a resume.
            run.log({**(values or {}), "epoch": line["epoch"], "step": line["step"]})
        elif call == "summarize":
            run.summary.update(values)

    def close(self) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        if run.settings.mode == "offline":
            print(f"the offline W&B run is in {Path(run.dir).parent}", flush=True)
        if not self._is_finished:
            run.mark_preempting()
        run.finish(exit_code=0 if self._is_finished else 1)

    def _start(self) -> Any:
        try:
            import wandb
        except ImportError:
            raise RefusalError("the W&B SDK is missing, so run `pip install wandb`") from None

        attempt, variables = self._attempt, self._attempt["variables"]

        def option(name: str, variable: str = "") -> Any:
            return self._options.get(name) or variables.get(variable)

        mode = option("mode") or os.environ.get("WANDB_MODE") or "online"
        if mode not in ("offline", "dryrun", "disabled"):
            self.key = find_key(attempt["key_path"])
        settings = wandb.Settings(
            api_key=self.key,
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
        run = wandb.init(
            id=attempt["id"],
            name=option("name") or f"{attempt['folder']}-{attempt['id'][:8]}",
            project=option("project", "WANDB_PROJECT"),
            entity=option("entity", "WANDB_ENTITY"),
            group=option("group", "WANDB_RUN_GROUP"),
            job_type=option("job_type"),
            tags=option("tags"),
            config=attempt["hyperparameters"],
            mode=mode,
            dir=self._folder,
            resume="allow",
            reinit="create_new",
            allow_val_change=True,
            settings=settings,
        )
        run.define_metric("*", step_metric=option("axis") or "step")
        return run


def find_key(key_path: str | None) -> str | None:
    """None leaves the SDK to use the user's login."""
    file = Path(key_path or "")
    file = file if file.suffix == ".json" else file / "key.json"
    if key_path and file.exists():
        try:
            key = json.loads(file.read_bytes())["wandb_key"].strip()
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            key = ""
        if not key:
            raise RefusalError(f'{file} must hold {{"wandb_key": "<your key>"}}')
        return str(key)
    if key := os.environ.get("WANDB_API_KEY"):
        return key
    netrc = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    if "WANDB_IDENTITY_TOKEN_FILE" in os.environ or netrc.exists():
        return None
    raise RefusalError(NO_KEY)


NO_KEY = "there is no W&B key, so set `key_path` or WANDB_API_KEY, or run `wandb login`"


def decode(entries: dict[str, Any]) -> object:
    """Undoes the journal's spelling of what JSON lacks."""
    if list(entries) == ["$float"]:
        return float(entries["$float"].split(":")[0])
    return {key[key.startswith("$$") :]: value for key, value in entries.items()}


def end_soon_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def main() -> None:
    threading.Thread(target=end_soon_after, args=(os.getppid(),), daemon=True).start()
    # The trainer's own use of the SDK is no business of this process.
    for variable in ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID"):
        os.environ.pop(variable, None)
    delivery = Delivery(os.path.abspath(sys.argv[1]))
    try:
        for line in sys.stdin:
            if line.endswith("\n"):
                delivery.take(json.loads(line, object_hook=decode))
        delivery.close()
    except Exception as error:
        problem = " ".join(str(error).split())
        if "no api key" in problem.lower():
            problem = NO_KEY
        elif not isinstance(error, RefusalError):
            problem = f"W&B failed: {problem}"
        print(problem.replace(delivery.key or "\0", "<key>"), flush=True)
        os._exit(1)


if __name__ == "__main__":
    main()
