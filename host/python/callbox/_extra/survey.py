"""The objects that can be reached from some roots, as they were at one moment.

A survey keeps no array or object alive, and copies none. It keeps a mark of each attribute, from
which it can later tell what has changed without walking again.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from .. import _random
from . import arrays, roles
from .roles import Role

Steps = tuple[Any, ...]
"""An attribute's name, and then the keys of any dicts inside it."""
Named = Callable[[], Mapping[str, object]]

MISSING: Any = object()
_CHANGED = object()
_KEYS = {str, int}
_FLAT = {type(None), bool, int, float, str, bytes}
MOST_OBJECTS = 200_000
_DEPTH, _MOST_ITEMS, _MOST_ROWS, _FEWEST_ITEMS, _MOST_HASHED = 6, 4096, 256, 16, 1_000_000


class Change(NamedTuple):
    steps: Steps
    value: Any
    """`MISSING` if it was deleted."""
    is_in_place: bool
    """Whether it is the same container as before, which something else may hold too."""


class At(NamedTuple):
    """The mark of an attribute that holds a known object."""

    path: str


@dataclasses.dataclass(slots=True)
class _Container:
    """The mark of a container. It has a dict of marks if the container is compared key by key."""

    identity: int = dataclasses.field(compare=False)
    content: Any


@dataclasses.dataclass(slots=True, eq=False)
class Known:
    """Something with an identity. The next attempt finds its like at the same path."""

    path: str
    get: Callable[[], Any]
    """Gives None once the object is gone."""
    role: Role
    is_saved: bool
    """Whether the framework's own files hold it."""
    marks: dict[str, Any] | None = None
    """Those of its attributes, if they are state."""
    content: Any = None
    """The mark of what is inside an array, a generator or an object that is not entered."""
    shape: tuple[int, ...] = ()


class Saved:
    """What the framework's own files hold at this moment. It is listed only if anyone asks."""

    def __init__(self, list_them: Named) -> None:
        self._list_them = list_them

    @functools.cached_property
    def by_path(self) -> Mapping[str, object]:
        return self._list_them()

    @functools.cached_property
    def _paths(self) -> dict[Hashable, str]:
        return {_identity(each): path for path, each in reversed(list(self.by_path.items()))}

    def path_of(self, value: object) -> str | None:
        return self._paths.get(_identity(value))


class Survey:
    def __init__(
        self, roots: Mapping[str, object], saved: Saved, is_excluded: Callable[[str], bool]
    ) -> None:
        self.known: dict[str, Known] = {}
        self.unreadable: list[str] = []
        """The paths at which the walk had to give up."""
        self.trained: set[str] = set()
        """The paths of the tensors that an optimizer trains, and the framework does not save."""
        self._by_id: dict[int, Known] = {}
        self._saved, self._is_excluded = saved, is_excluded
        # A script that is installed as a package is still the user's own.
        classes = (each for root in roots.values() for each in roles.own_classes(type(root)))
        self._own_packages = set(map(roles.package_of, classes))
        self._waiting: collections.deque[tuple[Known, Any]] | None = collections.deque()
        starts = [(path, root, True) for path, root in roots.items()]
        starts += [(p, each, False) for p, each in saved.by_path.items() if self._is_object(each)]
        for path, start, is_root in starts:
            if start is not None and id(start) not in self._by_id and not is_excluded(path):
                self._add(start, path, is_root)
        # Each root is finished before the next, so that another callback changes no path.
        for start in self._take_waiting():
            self._waiting.append(start)
            while self._waiting:
                self._enter(*self._waiting.popleft())
        self._waiting, self._saved = None, Saved(dict)

    def path_of(self, value: object) -> str | None:
        known = self._by_id.get(id(value))
        return known.path if known and known.get() is value else None

    def changes(self, known: Known, holder: object, saved: Saved) -> list[Change]:
        """How an object's attributes differ from those in the survey."""
        self._saved = saved
        try:
            members = roles.members(holder, known.is_saved)
            return list(self._differences((), known.marks or {}, members, known.role))
        finally:
            self._saved = Saved(dict)

    def content(self, value: Any, role: Role) -> Any:
        """A mark of what is inside an object, or None if nothing there counts."""
        if role is Role.ARRAY:
            library = arrays.of(value)
            return library and library.fingerprint(value)
        if role is Role.GENERATOR:
            return _random.comparable(_random.state_of(value))
        if role is Role.FOREIGN:
            return [_shallow(each) for each in getattr(value, "__dict__", {}).copy().values()]
        return None

    def count_as_changed(self, known: Known, steps: Steps) -> None:
        """From now on it is saved, even if it goes back to what it is in the survey."""
        marks: Any = known.marks
        for step in steps[:-1]:
            marks = getattr(marks.get(step), "content", None)
            if type(marks) is not dict:
                return
        if type(then := marks.get(steps[-1])) is _Container:
            then.content = _CHANGED
        elif steps[-1] in marks:
            marks[steps[-1]] = _CHANGED

    def count_as_unchanged(self, known: Known, name: str, value: object) -> None:
        assert known.marks is not None
        known.marks[name] = self._mark(value, "")

    def forget(self, value: object) -> None:
        """From now on, nothing on it or below it counts as changed."""
        path = self.path_of(value)
        if path in self.known and self.known[path].role is Role.OBJECT:
            for each in self.known.values():
                if f"{each.path}.".startswith(f"{path}."):
                    each.marks, each.is_saved = None, True

    def replace(self, path: str, value: object) -> None:
        """Makes a new object the one that is known at a path."""
        known = self._by_id[id(value)] = self.known[path]
        known.get = _reference(value)

    def _take_waiting(self) -> list[tuple[Known, Any]]:
        assert self._waiting is not None
        taken = list(self._waiting)
        self._waiting.clear()
        return taken

    def _is_object(self, value: object) -> bool:
        role = roles.role_of(type(value))
        is_own = role is Role.FOREIGN and roles.package_of(type(value)) in self._own_packages
        return role is Role.OBJECT or is_own

    def _add(self, value: Any, path: str, is_root: bool = False) -> Known:
        assert self._waiting is not None
        role = roles.role_of(type(value))
        if self._is_object(value) or (
            is_root and role in (Role.MACHINERY, Role.FOREIGN, Role.SERVICE)
        ):
            role = Role.OBJECT
        while path in self.known:
            path += "'"
        known = Known(path, _reference(value), role, self._saved.path_of(value) is not None)
        self.known[path] = self._by_id[id(value)] = known
        if len(self.known) == MOST_OBJECTS:
            self.unreadable.append(path)
        if len(self.known) < MOST_OBJECTS:
            self._waiting.append((known, value))
        return known

    def _enter(self, known: Known, value: Any) -> None:
        try:
            if library := arrays.of(value):
                known.shape = library.shape(value)
            if not known.is_saved:
                known.content = self.content(value, known.role)
            if known.role is Role.DATA_SET:
                known.marks = {n: _shallow(each) for n, each in roles.members(value, False).items()}
            elif known.role is Role.OBJECT:
                members = roles.members(value, known.is_saved).items()
                known.marks = {n: self._mark(each, f"{known.path}.{n}") for n, each in members}
            if roles.has_torch_state(type(value)) and hasattr(value, "param_groups"):
                # Master copies and a loss's own weights may be known to the optimizer alone.
                weights = (weight for group in value.param_groups for weight in group["params"])
                for index, weight in enumerate(weights):
                    self._mark(weight, f"{known.path}.params.{index}")
                    if known.is_saved and (path := self.path_of(weight)) in self.known:
                        self.trained.add(str(path))
        except Exception:
            # This runs in every job, on classes of every kind, and must never end one.
            known.marks = known.content = None
            self.unreadable.append(known.path)

    def _mark(self, value: Any, path: str, room: int = _MOST_ITEMS, depth: int = _DEPTH) -> Any:
        """Something that is equal to a later mark if the value has not changed."""
        role = roles.role_of(type(value))
        if role is Role.VALUE or (type(value) is tuple and _is_flat(value, _FEWEST_ITEMS)):
            return value
        is_walking = self._waiting is not None
        if is_walking and self._is_excluded(path):
            return _CHANGED
        if role is Role.CONTAINER:
            return _Container(id(value), self._contents(value, path, room, depth) if depth else ())
        if (found := self.path_of(value)) is not None:
            return At(found)
        if role is Role.ARRAY or not is_walking:
            # A framework may replace a weight, as it does when it shards or moves one.
            found = self._saved.path_of(value)
        if is_walking and found is None:
            found = self._add(value, path).path
        elif is_walking and found and _takes_weak_reference(value):
            # A checkpoint that knows it again need not list all that the framework saves.
            self._by_id[id(value)] = Known(found, _reference(value), role, is_saved=True)
        return object() if found is None else At(found)

    def _contents(self, container: Any, path: str, room: int, depth: int) -> Any:
        is_dict, size = isinstance(container, dict), len(container)
        items = container.values() if is_dict else container
        if not is_dict and _is_flat(container, _MOST_HASHED):
            return size, hash(tuple(container)), tuple(itertools.islice(container, _FEWEST_ITEMS))
        first = roles.role_of(type(next(iter(items), None)))
        most = min(room, _MOST_ROWS) if first is Role.CONTAINER else room
        inner = max(room // max(size, 1), _FEWEST_ITEMS), depth - 1
        if size > most:
            return size, _hash(container), self._sample(container, path, inner)
        if not is_dict:
            return [_typed(self._mark(v, f"{path}.{i}", *inner)) for i, v in enumerate(list(items))]
        pairs = list(container.items())
        if set(map(type, container)) <= _KEYS:
            return {key: self._mark(item, f"{path}.{key}", *inner) for key, item in pairs}
        return self._contents(pairs, path, room, depth)

    def _sample(self, container: Any, path: str, inner: tuple[int, int]) -> list[Any]:
        """A container this large probably holds data, and only a few of its rows are entered."""
        if isinstance(container, list | tuple):
            last = len(container) - 1
            indices = (last * step // (_FEWEST_ITEMS - 1) for step in range(_FEWEST_ITEMS))
            rows = [(index, container[index]) for index in indices]
        else:
            items = container.values() if isinstance(container, dict) else container
            rows = list(enumerate(itertools.islice(items, _FEWEST_ITEMS)))
        return [_typed(self._mark(row, f"{path}.{index}", *inner)) for index, row in rows]

    def _differences(
        self, steps: Steps, marks: dict[Any, Any], members: Mapping[Any, Any], role: Role
    ) -> Iterator[Change]:
        for key, value in members.items():
            then = marks.get(key, MISSING)
            if then is value:
                continue
            is_in_place = type(then) is _Container and then.identity == id(value)
            if is_in_place and _goes_by_key(then.content, value):
                yield from self._differences((*steps, key), then.content, dict(value), role)
            elif then is MISSING or not is_same(
                then, _shallow(value) if role is Role.DATA_SET else self._mark(value, "")
            ):
                yield Change((*steps, key), value, is_in_place and hasattr(value, "clear"))
        for key in marks:
            if key not in members:
                yield Change((*steps, key), MISSING, False)


def is_same(one: Any, other: Any) -> bool:
    """Compares marks. Unlike `==`, it tells 1 from 1.0 and True, and finds NaN equal to itself."""
    if type(one) is not type(other):
        return False
    if type(one) is _Container and type(one.content) is type(other.content) is dict:
        ours, theirs = one.content, other.content
        return list(ours) == list(theirs) and all(is_same(ours[k], theirs[k]) for k in ours)
    return one is other or bool(one == other) or bool(one != one and other != other)


def _goes_by_key(marks: object, value: Any) -> bool:
    """Whether setting and deleting keys would bring a dict back, in its present order."""
    if type(marks) is not dict or not isinstance(value, dict) or len(value) > _MOST_ITEMS:
        return False
    kept = [key for key in marks if key in value]
    return list(value)[: len(kept)] == kept and set(map(type, value)) <= _KEYS


def _is_flat(container: Any, most: int) -> bool:
    return len(container) <= most and set(map(type, container)) <= _FLAT


def _hash(container: Any) -> int | None:
    items = container.values() if isinstance(container, dict) else container
    if len(container) <= _MOST_HASHED and _is_flat(items, _MOST_HASHED):
        return hash((tuple(container), tuple(items)))
    return None


def _typed(mark: object) -> tuple[type, object]:
    return type(mark), mark


def _shallow(value: object) -> object:
    return value if roles.role_of(type(value)) is Role.VALUE else At(str(id(value)))


def _identity(value: Any) -> Hashable:
    if library := arrays.of(value):
        return library.identity(value)
    # Frameworks hand callbacks a wrapper of the optimizer, which shares its state.
    return id(getattr(value, "state", value) if roles.has_torch_state(type(value)) else value)


def _reference(value: object) -> Callable[[], Any]:
    return weakref.ref(value) if _takes_weak_reference(value) else lambda: value


def _takes_weak_reference(value: object) -> bool:
    library = arrays.of_class(type(value))
    return bool(type(value).__weakrefoffset__) and not (library and library.is_swapped(value))
