"""What a plugin reaches without an object: libraries' members, and the user's exposed methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import catalog, checks, sources
from .originals import Originals, lost_change
from .rules import ANY, DATA_SETS, Refused, Row
from .script import unwrapped

if TYPE_CHECKING:
    from .session import Session

FOR_THE_SCRIPT = f"""{DATA_SETS} callbox.ScriptFunction callbox.ScriptObject keras.Layer
torch.DataLoader torch.Module torch.Optimizer transformers.PreTrainedTokenizerBase
transformers.TrainerState"""
"""What the script's own functions take beside passable objects. A trainer or a logger is not among
them, since it leads to credentials."""


class Function:
    """A library's function or class, or an exposed method. It is imported when first called."""

    def __init__(self, path: str, row: Row) -> None:
        self.path, self.row = path, row

    def __call__(self) -> None:
        """`Functions` makes the call. This only shows the plugin that there can be one."""

    def is_instance(self, thing: object) -> bool:
        return catalog.is_imported(self.path) and isinstance(thing, catalog.resolve(self.path))


class Functions:
    """One plugin's."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._of_libraries: dict[str, Function] = {}
        self._exposed: dict[tuple[int, str], Function] = {}
        self._admitted: dict[Function, Any] = {}
        """The real function of each one that has been checked and audited."""

    def describe(self, path: str) -> tuple[Any, ...]:
        """What is at a path. It starts with "module", "source", "function" or "value"."""
        session = self._session
        # A table may import its library, which takes seconds. Merely looking for one must not.
        if catalog.is_package(path) and not session.has("compute"):
            return "module", False
        if sources.is_offered(path):
            return ("source",)
        row = catalog.library_row(path)
        if row is None:
            return "module", session.has("compute")
        if row.verb == "read":
            checks.admit(session, row, path, ())
            if not catalog.is_imported(path):
                session.require("compute")
            return "value", row.run(session) if row.run else catalog.resolve(path)
        if row.members == ANY and catalog.is_imported(path):
            catalog.resolve(path)
        function = self._of_libraries.setdefault(path, Function(path, row))
        return "function", function, "" if row.unless else row.grants

    def is_a_librarys(self, thing: object) -> bool:
        return type(thing) is Function and thing.path in self._of_libraries

    def at(self, path: str) -> Function:
        self.describe(path)
        return self._of_libraries[path]

    def exposed(self, owner: object, name: str) -> Function | None:
        """The method of that name, if the script has exposed it to this plugin."""
        method = self._session.offer.exposed(self._session.name, owner, name)
        if method is None:
            return None
        path = f"{type(owner).__name__}.{name}, which is exposed"
        row = Row(
            "call",
            "",
            name,
            "calls",
            keywords=ANY,
            takes=FOR_THE_SCRIPT,
            run=run_for_plugin(name, method),
        )
        return self._exposed.setdefault((id(owner), name), Function(path, row))

    def call(self, function: Function, arguments: list[Any], keywords: list[str]) -> object:
        session, path, row = self._session, function.path, function.row
        if function in self._admitted:
            real = self._admitted[function]
        elif row.verb != "call":
            raise Refused(f"`{path}` serves only `isinstance` in the sandbox")
        else:
            is_granted = checks.admit(session, row, path, arguments)
            real = None if row.run else catalog.resolve(path)
            if is_granted:
                self._admitted[function] = real
        return checks.invoke(session, row, path, real, None, arguments, keywords)


def run_for_plugin(name: str, method: Callable[..., object]) -> Callable[..., object]:
    def run(session: Session, /, *arguments: object, **keywords: object) -> object:
        session.budget.allow_model_time()
        session.offer.put_back_variables()
        given, options = unwrapped(arguments), unwrapped(keywords)
        originals = Originals((given, options))
        try:
            result = method(*given, **options)
        except Exception as error:
            # Its text might hold a URL or a key.
            raise RuntimeError(f"`{name}` raised {type(error).__name__}") from error
        if originals.have_changed():
            raise Refused(lost_change(name))
        return result

    return run
