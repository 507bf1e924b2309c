"""Keeps `on_train_begin`, which runs in every attempt, from making its changes more than once.

The checkpoint holds those changes, and all that training has done since. Freezing a layer again, or
setting the first learning rate again, would undo that.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator
from functools import partial

from . import _host
from ._handles.handle import restrict

_CHANGES = """best.report collections.request files.publish files.remove hyperparameters.set
media.image media.text models.hold models.load models.mark-best models.remove models.restore
models.roll-back models.save models.save-as models.save-file records.finish records.write
weights.set weights.set-trainable"""


class TrainBegin:
    """A change under `if self.resumed:` is meant for a resume, and is made.

    Such a change is one that follows a look at `resumed`, and that the first attempt did not make.
    """

    def __init__(self, first_changes: Iterable[str] = ()) -> None:
        self.first_changes = set(first_changes)
        """The changes that the first attempt made after a look at `resumed`."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        host, is_resumed, has_looked = _host.functions, _host.call("run.resumed"), False

        if is_resumed:
            restrict("REPEAT")

        def look() -> object:
            nonlocal has_looked
            has_looked = True
            return is_resumed

        def change(function: str, *arguments: object) -> None:
            names = [each for each in arguments[:1] if isinstance(each, str)]
            what = " ".join([function, *names])
            if has_looked and not is_resumed:
                self.first_changes.add(what)
            is_meant = not is_resumed or (has_looked and what not in self.first_changes)
            if is_meant or (function == "files.publish" and not host["files.exists"](*names)):
                host[function](*arguments)

        changes = {function: partial(change, function) for function in _CHANGES.split()}
        _host.functions = collections.ChainMap({**changes, "run.resumed": look}, host)
        try:
            yield
        finally:
            _host.functions = host
