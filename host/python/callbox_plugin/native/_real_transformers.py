"""The members of Transformers' real objects that are done in the sandbox: requests and paths."""

import contextlib
import functools
import os
import shutil
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._handles import Handle, invoke, read, root, serves
from .._handles.copies import ListCopy
from ._offered import CALL_THE_SCRIPT, needs, now, stop_flag
from ._refusals import NotOffered
from ._saved import save

_FLAGS = "should_training_stop should_epoch_stop should_save should_evaluate should_log"

wanted: set[str] = set()
"""What the callback has asked for through `control`, and the Trainer has not yet come to."""
_histories: dict[int, ListCopy] = {}
"""By the id of the state. A long history is too much to fetch again at every step."""


def _trainer_saves(control: object) -> bool:
    return isinstance(control, Handle) and bool(read(control, "should_save"))


@needs("models")
def _want_save(control: object, is_wanted: bool) -> None:
    if not is_wanted and _trainer_saves(control):
        raise NotOffered("holding back the Trainer's own save", "set `save_strategy` instead")
    # The Trainer clears the flag as the first step begins.
    if is_wanted and now.hook not in ("on_init_end", "on_train_begin", "on_epoch_begin"):
        wanted.add("save")
    else:
        wanted.discard("save")


SAVE_FLAG = property(lambda control: "save" in wanted or _trainer_saves(control), _want_save)


class Flags(types.SimpleNamespace):
    """A copy of `control`. If a hook returns it, the Trainer goes by it."""

    def apply(self) -> None:
        control = root("control")
        for name, value in vars(self).items():
            if getattr(control, name) != value:
                setattr(control, name, value)


@serves("transformers.TrainerControl")
class _Control:
    __slots__ = ()
    should_save = SAVE_FLAG
    should_training_stop = stop_flag(
        "should_training_stop", lambda: read(root("control"), "should_training_stop")
    )

    def __copy__(self, memo: object = None) -> Flags:
        return Flags(**{name: getattr(self, name) for name in _FLAGS.split()})

    __deepcopy__ = __copy__


@serves("transformers.TrainerState")
class _State:
    __slots__ = ()

    @property
    def log_history(self) -> ListCopy:
        known = _histories.setdefault(id(self), ListCopy())
        # The last entry comes again, to show whether the history has been cut back since.
        newest = invoke(self, "logs_since", max(len(known) - 1, 0))
        if known and not newest:
            newest = invoke(self, "logs_since", 0)
            list.clear(known)
        list.__setitem__(known, slice(max(len(known) - 1, 0), None), newest)
        return known


@serves("transformers.TrainingArguments")
class _Arguments:
    __slots__ = ()
    output_dir = logging_dir = "."


@serves("transformers.PreTrainedModel")
@serves("peft.PeftModel")
class _Model:
    __slots__ = ()

    def save_pretrained(self, save_directory: str, safe_serialization: bool = True) -> None:
        if self is not root("model"):
            raise NotOffered("saving another model than the one that trains", CALL_THE_SCRIPT)
        _save_model(save_directory, is_alone=True)


@serves("transformers.Trainer")
class _Trainer:
    __slots__ = ()

    def save_model(self, output_dir: str) -> None:
        _save_model(output_dir, is_alone=False)


def _save_model(folder: str, is_alone: bool) -> None:
    """Unless the model `is_alone`, the Trainer's tokenizer is saved with it."""
    if _mirror and (inside := _mirror[0].inside(folder)) is not None:
        _mirror[0].save_model(inside)
        return
    save(folder, weights_only=is_alone)
    folder = os.path.relpath(folder)
    now.known[f"model in {folder}"] = True
    if earlier := now.known.pop(f"tokenizer in {folder}", None):
        tokenizer, files = earlier
        for each in files:
            os.remove(each)
        tokenizer.save_pretrained(folder)


@serves("peft.PeftModel")
class _Adapted:
    __slots__ = ()

    def print_trainable_parameters(self: Any) -> None:
        some, every = self.get_nb_trainable_parameters()
        share = 100 * some / every
        print(f"trainable params: {some:,} || all params: {every:,} || trainable%: {share:.4f}")


@serves("transformers.PreTrainedTokenizerBase")
class _Tokenizer:
    __slots__ = ()

    def save_pretrained(self, save_directory: str) -> None:
        """Its files go beside a model that this hook saves there, so that one folder has both."""
        folder = os.path.relpath(save_directory)
        if _mirror and (inside := _mirror[0].inside(folder)) is not None:
            _mirror[0].save_tokenizer(self, inside)
        elif f"model in {folder}" in now.known:
            invoke(self, "save_beside_model", os.path.basename(folder))
        else:
            files = {Path(folder, name): data for name, data in invoke(self, "files").items()}
            for path, data in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            now.known[f"tokenizer in {folder}"] = self, list(files)


class _Mirror:
    """Shows a callback the checkpoint that the Trainer has just written, as a folder of empty files
    in the plugin's own. What the callback adds or removes there is then done to the real one."""

    def __init__(self) -> None:
        self._real = root("checkpoint")
        self._path = Path(f"checkpoint-{root('state').global_step}").absolute()
        self._shown: set[str] = set()
        self._show_new_files()

    def inside(self, path: Any) -> str | None:
        place = Path(os.path.abspath(path))
        if not place.is_relative_to(self._path):
            return None
        return "/".join(place.relative_to(self._path).parts)

    def check_open(self, path: object, flags: int) -> None:
        is_named = isinstance(path, str | os.PathLike)
        if is_named and (name := self.inside(path)) in self._shown:
            if not flags & os.O_TRUNC:
                raise NotOffered(f"reading the checkpoint's `{name}`", CALL_THE_SCRIPT)
            self._shown.discard(str(name))

    def save_model(self, name: str) -> None:
        self.carry_out()
        self._real.save_model(name)
        self._show_new_files()

    def save_tokenizer(self, tokenizer: object, name: str) -> None:
        self.carry_out()
        invoke(tokenizer, "save_in_checkpoint", name)
        self._show_new_files()

    def carry_out(self) -> None:
        found = (each for each in self._path.rglob("*") if each.is_file())
        present = {each.relative_to(self._path).as_posix() for each in found}
        for name in sorted(self._shown - present):
            self._real.remove(name)
        for name in sorted(present - self._shown):
            self._real.write(name, (self._path / name).read_bytes())
        self._shown = present

    def remove(self) -> None:
        self._shown.clear()
        shutil.rmtree(self._path, ignore_errors=True)

    def _show_new_files(self) -> None:
        for name in set(self._real.files()) - self._shown:
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
            (self._path / name).write_bytes(b"")
            self._shown.add(name)


_mirror: list[_Mirror] = []
"""Holds the mirror while `on_save` runs."""


@functools.cache
def _watch_opens() -> None:
    """An audit hook sees every way to open a file. It cannot be removed, so it is added once."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _mirror:
            _mirror[0].check_open(arguments[0], arguments[2])

    sys.addaudithook(audit)


@contextlib.contextmanager
def checkpoint_folder() -> Iterator[None]:
    _watch_opens()
    _mirror.append(_Mirror())
    try:
        yield
        _mirror[0].carry_out()
    finally:
        _mirror.pop().remove()
