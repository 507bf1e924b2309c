"""Pickles that load where callbox is not installed.

An estimator keeps its callbacks, so the pickle of a fitted one holds ours. Whoever serves that
model has no use for callbox, and whoever fits it again must get the real callback back. So the
pickle makes the choice as it loads, by calls on the standard library alone.
"""

from __future__ import annotations

# Every run imports this module, and only pickling needs the modules that it uses.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, SupportsIndex


class Portable:
    """Without callbox, its pickle loads as a `_stand_in` with the same attributes."""

    _stand_in = "types:SimpleNamespace"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        kind = type(self)
        # A user's subclass needs callbox anyway, and may have no name that can be imported.
        if not kind.__module__.startswith("callbox."):
            return super().__reduce_ex__(protocol)
        blank = f"{kind.__module__}:{kind.__qualname__}._make_blank"
        return _Maker(blank, self._stand_in), (), self.__getstate__()

    @classmethod
    def _make_blank(cls) -> object:
        return cls.__new__(cls)


class _Maker:
    """`copy` calls this, and `pickle` stores the choice between the two names."""

    def __init__(self, ours: str, stand_in: str) -> None:
        self._ours, self._stand_in = ours, stand_in

    def __call__(self) -> object:
        import pkgutil

        return pkgutil.resolve_name(self._ours)()

    def __reduce__(self) -> tuple[Any, ...]:
        import importlib.util
        import operator
        import pkgutil

        is_installed = _Call(bool, _Call(importlib.util.find_spec, "callbox"))
        name = _Call(operator.getitem, (self._stand_in, self._ours), is_installed)
        return pkgutil.resolve_name, (name,)


class _Call:
    """Loads as the result of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments
