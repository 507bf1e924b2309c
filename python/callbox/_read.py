"""Looking at a run folder from outside."""

from __future__ import annotations

from . import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path
    from typing import Any


class RunFolder:
    """What a run folder held when it was read."""

    def __init__(self, dir: str | PathLike[str]) -> None:
        from pathlib import Path

        status = _native.status(Path(dir).expanduser())
        self._plugins = status["plugins"]
        self.condition: str = status["condition"]
        """One of "running", "finished", "failed" and "interrupted"."""
        self.epoch: int = status["position"]["epoch"]
        self.step: int = status["position"]["step"]
        self.stop_reason: str | None = (status["stop"] or {}).get("reason")
        self.best_model: Path | None = status["best_model"] and Path(status["best_model"])
        """The folder of the model marked as best, or else of the weights that a plugin holds."""
        self.exports: list[Path] = [
            Path(model["path"])
            for plugin in self._plugins
            for model in plugin["models"]
            if model["form"] == "serving"
        ]
        """The folders of the models for serving, each plugin's oldest first."""
        self.checkpoints: list[Path] = [Path(each["path"]) for each in status["checkpoints"]]

    def state(self) -> dict[str, dict[str, Any]]:
        """Each plugin's state at the end of training, or else at the newest checkpoint."""
        return {plugin["name"]: plugin["state"] for plugin in self._plugins}

    def __repr__(self) -> str:
        return f"<callbox.RunFolder: {self.condition} at epoch {self.epoch}, step {self.step}>"


def read(dir: str | PathLike[str]) -> RunFolder:
    """Reads a run folder, also while it is training. It takes no lock and runs no plugin."""
    return RunFolder(dir)
