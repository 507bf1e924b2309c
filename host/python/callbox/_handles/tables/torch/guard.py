"""Stands between a plugin and each of torch's operators.

A tensor is the plugin's own if one of its operations allocated the storage. An operator's schema
says what it writes, and writing to any other storage needs the `weights` grant.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...rules import Refused
from . import costs

if TYPE_CHECKING:
    from ...session import Session

_GENERATOR_BYTES = 8192
_NORMS = ("batch_norm", "instance_norm")


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none of its own, such as a sparse one."""
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        return None


def is_own(session: Session, tensor: Any) -> bool:
    return session.budget.owns(storage_of(tensor))


def adopt(session: Session, result: object, inputs: Iterable[Any] = ()) -> None:
    """Makes the plugin the owner of a function's results, unless they are views of its inputs."""
    given = [storage_of(each) for each in tensors_in(inputs)]
    for storage in map(storage_of, tensors_in([result])):
        if storage is not None and not any(storage is each for each in given):
            session.budget.charge(storage, storage.nbytes())


def begin_write(session: Session, tensor: Any) -> bool:
    """Call this before writing to a tensor. False says to leave the write out."""
    if is_own(session, tensor):
        return True
    is_due = session.begin_change("weights")
    if is_due and (note_write := session.offer.note_write):
        note_write(tensor)
    if is_due:
        for place, whole in _handed_tensors(session).get(id(storage_of(tensor)), ()):
            session.offer.note_variable(place, whole)
    return is_due


def _handed_tensors(session: Session) -> dict[int, list[tuple[str, Any]]]:
    """By storage, those that the script has handed over and that no framework's checkpoint holds,
    such as the weights of an averaged model."""
    if "handed tensors" not in session.scratch:
        found = session.scratch["handed tensors"] = {}
        if handed := session.offer.handed_to(session.name):
            model: Any = session.offer.roots(session.name).get("model")
            is_module = isinstance(model, torch.nn.Module)
            trained = [*model.parameters(), *model.buffers()] if is_module else []
            saved = {id(storage_of(each)) for each in trained} | {id(None)}
            for place, each in session.places().items():
                is_handed = torch.is_tensor(each) and place.partition("/")[0] in handed
                if is_handed and (key := id(storage_of(each))) not in saved:
                    found.setdefault(key, []).append((place, each))
    return session.scratch["handed tensors"]  # type: ignore[no-any-return]


def note_own_generator(session: Session, generator: Any) -> None:
    """It goes by its address, since an operator gets a new Python object for it."""
    own = session.memory.setdefault("generators", set())
    own.add(generator._cdata)
    session.charge(generator, _GENERATOR_BYTES)
    weakref.finalize(generator, own.discard, generator._cdata)


def _keep_generators(session: Session, values: list[Any]) -> None:
    """A model may draw from a generator of its own, and not from the global one."""
    for each in (value for value in values if isinstance(value, torch.Generator)):
        is_own = each._cdata in session.memory.get("generators", ())
        if not is_own and not session.may_change_training():
            session.at_hook_end(each.set_state, each.get_state())


def guarded(
    session: Session, function: Any, receiver: Any, arguments: Sequence[Any], options: Any
) -> Any:
    """Calls any function of torch's."""
    if any(isinstance(each, numpy.ndarray) for each in arguments):
        # torch leaves `tensor * array` to NumPy, which the guard would not see.
        arguments = [
            torch.from_numpy(it) if isinstance(it, numpy.ndarray) else it for it in arguments
        ]
    inputs = [receiver, *arguments, *options.values()]
    if any(type(each).__name__ == "DTensor" for each in tensors_in(inputs)):
        raise Refused("the tensor is sharded, and this rank has only a part of it")
    with Guard(session):
        result = function(*arguments, **options)
    for tensor in tensors_in([result]):
        # `expand` costs nothing, but whatever reads its result pays for every element.
        if (storage := storage_of(tensor)) is not None and tensor.nbytes > storage.nbytes():
            session.budget.check_memory(tensor.nbytes)
    return result


class _Operator:
    """What the schema and the tags say of an operator."""

    def __init__(self, operator: Any) -> None:
        schema = operator._schema
        self.is_collective = "c10d" in operator.namespace
        self.is_random = torch.Tag.nondeterministic_seeded in operator.tags
        self.is_lift = schema.name == "aten::lift_fresh"
        self.is_composite = operator.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        )
        self._names = [each.name for each in schema.arguments]
        self._written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        # These update their running statistics, although their schemas do not say so.
        self._is_norm = any(each in schema.name for each in _NORMS) and "back" not in schema.name

    def written(self, arguments: Sequence[Any], options: dict[str, Any]) -> list[Any]:
        if not self._written and not self._is_norm:
            return []
        given, names = dict(zip(self._names, arguments, strict=False)) | options, self._written
        if self._is_norm and (given.get("training") or given.get("use_input_stats")):
            names = [*names, "running_mean", "running_var"]
        return list(tensors_in(given.get(name) for name in names))


_operator = functools.cache(_Operator)


class Guard(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would otherwise import its compiler at the first operator, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        session, options = self._session, kwargs or {}
        if not hasattr(function, "_schema"):
            return function(*args, **options)
        operator = _operator(function)
        if operator.is_composite:
            # Only under `inference_mode` does one come whole, and its parts may be larger than it.
            with self:
                if (result := function.decompose(*args, **options)) is not NotImplemented:
                    return result
        if operator.is_collective:
            session.refuse_collective(f"`{function.name()}`")
        if operator.is_random:
            session.keep_random_state()
            _keep_generators(session, [*args, *options.values()])
        written = operator.written(args, options)
        if not all([begin_write(session, each) for each in written]):  # noqa: C419
            return _without_writing(function, args, options, written)
        size, seconds = costs.estimate(function, args, options)
        session.budget.check_memory(size)
        session.budget.check_time(seconds)
        result = function(*args, **options)
        adopt(session, result, () if operator.is_lift else [*args, *options.values()])
        return result


def _without_writing(function: Any, arguments: Any, options: Any, written: list[Any]) -> Any:
    """A repeated hook gets its result, while what would be written goes to copies."""
    copies = {id(each): each.clone() for each in written}

    def swap(value: Any) -> Any:
        is_many = isinstance(value, list | tuple)
        return [swap(each) for each in value] if is_many else copies.get(id(value), value)

    result = function(*swap(arguments), **{name: swap(each) for name, each in options.items()})
    return next((each for each in written if copies[id(each)] is result), result)
