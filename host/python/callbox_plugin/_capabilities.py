"""What a plugin can ask of the host.

Whatever changes something is a request, carried out once the hook has returned. A call without its
grant raises PermissionError, and a bad path raises ValueError.
"""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike, fspath
from typing import Any, Literal

from . import _png
from ._data import ask, to_host
from ._host import call

Path = str | PathLike[str]
Compression = Literal["none", "gzip", "zlib"]


class Files:
    """The plugin's own folder. A resume puts it back as it was at the checkpoint.

    Needs the `files` grant, which is given by default.
    """

    def append(self, path: Path, data: str | bytes) -> None:
        """Adds to the end of a file, such as a log."""
        call("files.append", fspath(path), _bytes(data))

    def publish(self, path: Path, data: str | bytes) -> None:
        """Creates or replaces a whole file, atomically."""
        call("files.publish", fspath(path), _bytes(data))

    def remove(self, path: Path) -> None:
        """Removes a file or folder, if it exists."""
        call("files.remove", fspath(path))

    def check(self, path: Path) -> None:
        """Raises now if `path` is not a valid path in the folder. Use it in `__init__` on a
        setting."""
        call("files.check", fspath(path))

    def entries(self, folder: Path = "") -> list[str]:
        """The sorted names in a folder."""
        return list(call("files.entries", fspath(folder)))

    def exists(self, path: Path) -> bool:
        """Whether there is a file or a folder at this path."""
        return bool(call("files.exists", fspath(path)))

    def read(self, path: Path) -> bytes:
        """A file as it was when this hook began."""
        return bytes(call("files.read", fspath(path)))


class Records:
    """TFRecord files in the plugin's folder, which the host frames and checksums."""

    def write(
        self, path: Path, records: Iterable[bytes], compression: Compression = "none"
    ) -> None:
        """Adds records to an unfinished file."""
        records = list(records)
        lengths = [len(record) for record in records]
        call("records.write", fspath(path), compression, b"".join(records), lengths)

    def finish(self, path: Path, compression: Compression = "none") -> None:
        """Finishes a file and gives it its name."""
        call("records.finish", fspath(path), compression)

    def append_live(self, path: Path, records: Iterable[bytes]) -> None:
        """Adds to a file that others read while it grows. A resume does not roll it back."""
        records = list(records)
        lengths = [len(record) for record in records]
        call("records.append-live", fspath(path), b"".join(records), lengths)


class Models:
    """Saves and loads the model. Needs the `models` grant.

    The plugin only gives a name. The trainer then writes the model under that name in the plugin's
    folder, once the hook has returned.
    """

    def save(self, name: Path) -> None:
        """Saves the model so that it can be loaded again."""
        call("models.save", fspath(name), "resumable")

    def export(self, name: Path) -> None:
        """Saves the model for serving."""
        call("models.save", fspath(name), "serving")

    def save_file(self, name: Path, *, serving: bool = False) -> None:
        """For a trainer that writes one file: saves the model as the file `name`, with no folder
        around it. `load` cannot read it."""
        call("models.save-file", fspath(name), "serving" if serving else "resumable")

    def save_as(self, name: Path, *, weights_only: bool = False) -> None:
        """Has the framework save in the format that `name` implies, such as "model.keras". `load`
        cannot read it."""
        call("models.save-as", fspath(name), bool(weights_only))

    def check(self, name: Path) -> None:
        """Raises now if `name` is not a valid name for a model. Use it in `__init__` on a
        setting."""
        call("models.check", fspath(name))

    def load(self, name: Path) -> None:
        """Loads a model that this plugin saved, with its optimizer."""
        call("models.load", fspath(name))

    def roll_back(self, name: Path) -> None:
        """Has every rank load a model that this plugin saved, and go on with the next batch.

        With several ranks, that happens when they next check with one another.
        """
        call("models.roll-back", fspath(name))

    @property
    def rolling_back(self) -> bool:
        """Whether a rollback is still waiting for the ranks to agree."""
        return bool(call("models.rolling-back"))

    def remove(self, name: Path) -> None:
        """Deletes a model that this plugin saved."""
        call("models.remove", fspath(name))

    def mark_best(self, name: Path) -> None:
        """Reports a model that this plugin saved as the run's best."""
        call("models.mark-best", fspath(name))

    def hold(self) -> None:
        """Keeps a copy of the current weights, in place of any that it held before.

        The copy is in memory if the trainer can take one, which is quicker than `save`. It goes
        into each checkpoint, so it survives a resume. `early-stop` keeps the best weights in this
        way.
        """
        call("models.hold")

    def restore(self) -> None:
        """Puts the weights that `hold` kept back into the model."""
        call("models.restore")

    @property
    def holding(self) -> bool:
        """Whether `hold` has kept any weights."""
        return bool(call("models.holding"))

    def entries(self, folder: Path = "") -> list[str]:
        """The sorted names in a folder of models."""
        return list(call("models.entries", fspath(folder)))

    def exists(self, name: Path) -> bool:
        """Whether there is a model of this name."""
        return bool(call("models.exists", fspath(name)))


class Hyperparameters(Mapping[str, Any]):
    """The trainer's hyperparameters, as a dict. Needs the `hyperparameters` grant.

    To change one, assign to it: `self.hyperparameters["learning_rate"] = 0.01`.
    """

    def __getitem__(self, name: str) -> Any:
        value = call("hyperparameters.get", name)
        if value is None:
            raise KeyError(f"the trainer has no hyperparameter {name!r}")
        return value

    def __setitem__(self, name: str, value: object) -> None:
        call("hyperparameters.set", name, to_host(value))

    def watch(self, name: str) -> None:
        """For `__init__`: has callbox read this one from the trainer before each hook, so that its
        value is always the current one."""
        call("hyperparameters.watch", name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(call("hyperparameters.names")))

    def __len__(self) -> int:
        return len(call("hyperparameters.names"))


class Tracker:
    """An experiment tracker. Needs the `tracker` grant."""

    def open(self, **options: object) -> None:
        """Opens the tracker's run, or opens it again after a resume."""
        call("tracker.open", options)

    def log(self, values: Mapping[str, object]) -> None:
        """Logs values at the current position."""
        call("tracker.log", to_host(values))

    def summarize(self, values: Mapping[str, object]) -> None:
        """Sets values that describe the whole run."""
        call("tracker.summarize", to_host(values))

    def finish(self) -> None:
        """Ends the tracker's run."""
        call("tracker.finish")


class Media:
    """Pictures and texts, for TensorBoard, trackers and the report. Needs the `metrics` grant."""

    def image(self, name: str, picture: Any) -> None:
        """Shows a PNG's bytes, or an array of rows of grey, RGB or RGBA pixels.

        Whole numbers go up to 255, and fractions up to 1.
        """
        is_file = isinstance(picture, bytes | bytearray | memoryview)
        call("media.image", name, bytes(picture) if is_file else _png.encode(picture))

    def text(self, name: str, text: str) -> None:
        """Shows a text, which is never rendered as markup."""
        call("media.text", name, text)


class Facts:
    """Plain values that the trainer offers, as in `self.facts["trainer.max_epochs"]`.

    Lightning has names such as that one, and Transformers such as "state.global_step".
    """

    def __getitem__(self, name: str) -> Any:
        if (fact := self.get(name)) is None:
            raise KeyError(f"the trainer offers no fact {name!r}")
        return fact

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: object = None) -> Any:
        """The value of this name, or `default` if the trainer offers none."""
        fact = ask("run.fact", name)
        return default if fact is None else fact


def _bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))
