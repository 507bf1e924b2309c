"""Tensors, and torch's functions of them.

The guard costs more than a small operation does. So the operations that are known neither to write
nor to grow are listed apart, and go around it when their operands are of one shape.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ...._arrays import as_numpy
from ...rules import ANY, InRole, Kind, Refused, call, classes, read, write
from ...wire import Copy
from .guard import adopt, begin_write, guarded, is_own, note_own_generator, storage_of, tensors_in

if TYPE_CHECKING:
    from ...session import Session

_ELEMENTWISE = """abs acos add addcdiv addcmul asin atan atan2 ceil clamp clamp_max clamp_min clip
cos cosh div eq erf exp expm1 floor floor_divide fmod ge gt isclose isfinite isinf isnan le lerp log
log10 log1p log2 logical_and logical_not logical_or logical_xor lt maximum minimum mul nan_to_num ne
neg pow reciprocal relu remainder round rsqrt sigmoid sign sin sinh sqrt square sub tan tanh
trunc"""
_REDUCING = """all allclose amax amin any argmax argmin argsort count_nonzero cumprod cumsum dot
equal log_softmax logsumexp max mean median min nanmean nansum norm prod softmax sort std sum topk
var"""
_REARRANGING = "clone flatten flip permute reshape squeeze t transpose unsqueeze"
_CONVERTING = """bfloat16 bool byte contiguous cpu double float half int long to type_as view
view_as reshape_as"""
_OPERATORS = """__abs__ __add__ __and__ __eq__ __floordiv__ __ge__ __gt__ __invert__ __le__ __lt__
__mod__ __mul__ __ne__ __neg__ __or__ __pos__ __pow__ __radd__ __rand__ __rfloordiv__ __rmod__
__rmul__ __ror__ __rpow__ __rsub__ __rtruediv__ __sub__ __truediv__ __xor__"""
_IN_PLACE = """__iadd__ __iand__ __imul__ __ior__ __ipow__ __isub__ __itruediv__ abs_ add_ addcdiv_
addcmul_ clamp_ clip_ copy_ div_ fill_ lerp_ mul_ nan_to_num_ neg_ pow_ sqrt_ sub_ zero_"""
# The rest always pass the guard.
_GENERAL = """bincount bmm broadcast_to chunk corrcoef cov cross diag diagonal diff dist gather
histc index_select kthvalue masked_fill masked_select matmul mm mode moveaxis movedim multinomial mv
narrow nonzero outer quantile ravel repeat_interleave roll rot90 scatter scatter_add split
take_along_dim tile trace tril triu unbind unflatten unique where"""
_GENERAL_METHODS = """__contains__ __matmul__ __rmatmul__ __setitem__ bernoulli_ coalesce cuda
expand expand_as index_add_ masked_fill_ new_full new_ones new_tensor new_zeros normal_ repeat
scatter_ scatter_add_ squeeze_ to_dense unfold uniform_ unsqueeze_"""
_GENERAL_FUNCTIONS = """arange bernoulli cat cdist concat concatenate cosine_similarity einsum eye
full full_like hstack isin linspace meshgrid normal ones ones_like rand rand_like randint randn
randn_like randperm stack std_mean var_mean vstack zeros zeros_like _foreach_add_ _foreach_copy_
_foreach_lerp_ _foreach_mul_ _foreach_norm"""
_FUNCTIONAL = """adaptive_avg_pool2d avg_pool2d binary_cross_entropy
binary_cross_entropy_with_logits conv1d conv2d cosine_similarity cross_entropy gelu interpolate
kl_div l1_loss linear log_softmax max_pool2d mse_loss nll_loss normalize one_hot pad relu sigmoid
smooth_l1_loss softmax softplus"""
_DEVICE_MEMORY = """empty_cache get_device_name max_memory_allocated max_memory_reserved
mem_get_info memory_allocated memory_reserved memory_stats memory_summary reset_peak_memory_stats
synchronize"""
_DTYPES = """bfloat16 bool double float float16 float32 float64 half int int16 int32 int64 int8 long
uint8"""

_Tensor = torch.Tensor
_DENSE = frozenset([_Tensor, torch.nn.Parameter])
_SCALARS = frozenset([int, float, bool, type(None), torch.dtype, torch.device])
_INDICES = frozenset([int, slice, type(None), type(...)])
_LAYOUT = re.compile(r"(?!.*\d{4}).*")
_ITEM_BYTES = 32


def _is_light(first: Any, operands: Sequence[Any]) -> bool:
    """Whether the result of an operation that keeps its shape can be no larger than `first`."""
    if type(first) not in _DENSE or first.layout is not torch.strided or not first.numel():
        return False
    for each in operands:
        kind = type(each)
        if kind in _DENSE:
            if each.shape != first.shape and each.dim():
                return False
        elif kind not in _SCALARS and not (kind is tuple and _SCALARS.issuperset(map(type, each))):
            return False
    return True


def _reading(session: Session, function: Any, receiver: Any, arguments: Any, options: Any) -> Any:
    first = arguments[0] if receiver is None and arguments else receiver
    operands = [*arguments, *options.values()] if options else arguments
    if "out" in options or not _is_light(first, operands):
        return guarded(session, function, receiver, arguments, options)
    result = function(*arguments, **options)
    if type(result) is _Tensor:
        # These functions give a view of their first operand, or else a new tensor.
        if (storage := result.untyped_storage()) is not first.untyped_storage():
            session.budget.charge(storage, storage.nbytes())
    elif result is not first:
        adopt(session, result, [first, *operands])
    return result


def _writing(session: Session, function: Any, receiver: Any, arguments: Any, options: Any) -> Any:
    if not _is_light(receiver, [*arguments, *options.values()] if options else arguments):
        return guarded(session, function, receiver, arguments, options)
    return function(*arguments, **options) if begin_write(session, receiver) else receiver


def _index(session: Session, function: Any, receiver: Any, arguments: Any, options: Any) -> Any:
    (key,) = arguments
    is_view = _INDICES.issuperset(map(type, key if type(key) is tuple else [key]))
    if is_view and type(receiver) in _DENSE:
        return function(key)
    return guarded(session, function, receiver, arguments, options)


def _making(session: Session, function: Any, _: None, arguments: Any, options: Any) -> Any:
    """For a tensor made from the plugin's own numbers, which torch does without an operator."""
    data = arguments[0] if arguments else options.get("data")
    if next(tensors_in([data]), None) is not None:
        return guarded(session, function, None, arguments, options)
    result = function(*arguments, **options)
    adopt(session, result)
    return result


def _single_numbers(_: Session, operands: Sequence[Any]) -> bool:
    """Arithmetic on a metric needs no grant."""
    return all(
        each.numel() == 1 if isinstance(each, _Tensor) else type(each) in (*_SCALARS, str)
        for each in operands
    )


def _whole(tensor: Any) -> Any:
    if type(tensor).__name__ == "DTensor":
        raise Refused("the tensor is sharded, and this rank has only a part of it")
    return tensor


def _plain(_: Session, function: Any, tensor: Any, arguments: Any, options: Any) -> Any:
    if type(tensor) not in _DENSE:
        _whole(tensor)
    return function()


def _listing(session: Session, function: Any, tensor: Any, arguments: Any, options: Any) -> Any:
    # An empty tensor can still have any number of empty rows.
    rows = torch.Size(max(size, 1) for size in _whole(tensor).shape).numel()
    is_shallow = function.__name__ == "__iter__" and tensor.dim()
    session.budget.check_answer((len(tensor) if is_shallow else rows) * _ITEM_BYTES)
    return list(function()) if is_shallow else function()


def _numpy(session: Session, tensor: Any, force: bool = False) -> object:
    """The real array would share the tensor's memory, and this one cannot."""
    session.budget.check_answer(_whole(tensor).nbytes)
    array = as_numpy(tensor)
    return array if is_own(session, tensor) or not tensor.is_cpu else Copy(array)


def _copy(session: Session, tensor: Any) -> Any:
    return _reading(session, _whole(tensor).detach().clone, tensor, (), {})


def _format(_: Session, tensor: Any, layout: str) -> str:
    if not _LAYOUT.fullmatch(layout):
        raise Refused("that format is too wide")
    return format(_whole(tensor), layout)


def _assign(session: Session, tensor: Any, name: str, value: object) -> None:
    """No operator is called for `.data = ...`, so the guard would not see it."""
    if name == "requires_grad" and session.has_peers and not is_own(session, tensor):
        raise Refused("DistributedDataParallel fixes which weights train when it is made")
    if begin_write(session, tensor):
        setattr(tensor, name, value)


def _require_grad(session: Session, tensor: Any, requires_grad: bool = True) -> Any:
    _assign(session, tensor, "requires_grad", requires_grad)
    return tensor


def _backward(session: Session, function: Any, tensor: Any, arguments: Any, options: Any) -> None:
    session.refuse_collective("`backward`")
    if session.begin_change("weights"):
        session.budget.allow_model_time()
        guarded(session, function, tensor, arguments, options)


def _gradients(session: Session, function: Any, _: None, arguments: Any, options: Any) -> Any:
    # The graph may be training's own, which is still to be used.
    return guarded(session, function, None, arguments, {**options, "retain_graph": True})


def _seed(session: Session, seed: int) -> None:
    session.keep_random_state()
    torch.manual_seed(seed)


def _generator(session: Session, device: Any = "cpu", state: bytes | None = None) -> InRole:
    """A generator that the plugin has not made may be training's, so that class has no rows."""
    generator = torch.Generator(device)
    if state is not None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    note_own_generator(session, generator)
    return InRole(generator, "torch.OwnGenerator")


def _enter(session: Session, mode: Any) -> None:
    entered = session.scratch.setdefault("modes", [])
    if not entered:
        session.at_hook_end(_leave_all, entered)
    mode.__enter__()
    entered.append(mode)


def _leave(session: Session, mode: Any, *_: object) -> None:
    entered = session.scratch.get("modes", [])
    if not entered or entered[-1] is not mode:
        raise Refused("a `with` block of torch's must end in the hook that began it, and in turn")
    entered.pop().__exit__(None, None, None)


def _leave_all(entered: list[Any]) -> None:
    while entered:
        entered.pop().__exit__(None, None, None)


def _kept_bytes(session: Session, tensor: Any) -> int:
    size: int = tensor.numel() * tensor.element_size()
    # Looking for a weight walks the whole model, which a kept loss is not worth.
    is_counted = is_own(session, tensor) or (size > 4096 and _weight_behind(session, tensor))
    return 0 if is_counted else size


def _weight_behind(session: Session, tensor: Any) -> str | None:
    """The place of the weight or buffer that a tensor is another name for, as `.data` is."""
    if "weights" not in session.scratch:
        found = ((place, each) for place, each in session.places().items() if type(each) in _DENSE)
        session.scratch["weights"] = {_view(each): place for place, each in found}
    return session.scratch["weights"].get(_view(tensor))  # type: ignore[no-any-return]


def _view(tensor: Any) -> object:
    if storage_of(tensor) is None:
        return id(tensor)
    return id(storage_of(tensor)), tensor.storage_offset(), tensor.shape, tensor.stride()


def _save(session: Session, tensor: Any) -> object:
    if not is_own(session, tensor) and (place := _weight_behind(session, tensor)):
        return {"weight": place}
    session.budget.check_answer(_whole(tensor).nbytes)
    saved = {"dtype": _name(tensor.dtype), "device": str(tensor.device)}
    if not tensor.dim():
        return {**saved, "number": tensor.item()}
    # As bytes, since NumPy lacks some of torch's types and the plugin may lack NumPy.
    flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    return {**saved, "shape": list(tensor.shape), "data": flat.numpy().tobytes()}


def _load(session: Session, saved: dict[str, Any]) -> object:
    if "weight" in saved:
        session.require("data")
        weight = session.places()[saved["weight"]]
        return _Tensor.detach(weight)
    dtype = _dtype(session, saved["dtype"])
    if "number" in saved:
        tensor = torch.tensor(
            float(saved["number"]) if dtype.is_floating_point else int(saved["number"]), dtype=dtype
        )
    elif saved["data"]:
        tensor = torch.frombuffer(bytearray(saved["data"]), dtype=dtype).view(saved["shape"])
    else:
        tensor = torch.zeros(0, dtype=dtype).view(saved["shape"])
    # The attempt may have other devices than the one that saved it.
    device, present = torch.device(saved["device"]), torch.accelerator.current_accelerator()
    if present and device.type == present.type and torch.accelerator.is_available():
        tensor = tensor.to(
            device if (device.index or 0) < torch.accelerator.device_count() else present
        )
    adopt(session, tensor)
    return tensor


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _dtype(_: Session, name: str) -> Any:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise Refused(f"torch has no type `{name}`")
    return dtype


_READING: dict[str, Any] = {"keywords": ANY, "through": _reading, "unless": _single_numbers}
_WRITING: dict[str, Any] = {**_READING, "through": _writing}
_GUARDED: dict[str, Any] = {"keywords": ANY, "through": guarded}
_SHOWN = "__eq__ __ne__ __hash__ __repr__ __str__"
_CONSTANT = call("", "__copy__ __deepcopy__", run=lambda _, constant: constant)
_MODE = [call("", "__enter__", run=_enter), call("", "__exit__", run=_leave)]
_MAKING: dict[str, Any] = {"keywords": "data dtype device requires_grad", "through": _making}

NAMES = [
    read("torch", f"{_DTYPES} e inf nan pi __version__"),
    classes("torch", "Tensor BoolTensor FloatTensor LongTensor dtype"),
    call("torch", f"{_ELEMENTWISE} {_REDUCING} {_REARRANGING} detach numel", "compute", **_READING),
    call("torch", f"{_GENERAL} {_GENERAL_FUNCTIONS}", "compute", **_GUARDED),
    call("torch", "tensor as_tensor from_numpy", "compute", unless=_single_numbers, **_MAKING),
    call("torch", "is_floating_point is_grad_enabled device finfo iinfo", keywords="type index"),
    call("torch", "no_grad enable_grad inference_mode", keywords="mode"),
    call("torch", "autocast", "compute", keywords="device_type dtype enabled"),
    call("torch.amp", "autocast", "compute", keywords="device_type dtype enabled"),
    call("torch", "manual_seed", "compute", run=_seed),
    call("torch", "Generator", "compute", keywords="device", run=_generator),
    call("torch.linalg", "vector_norm", "compute", **_READING),
    call(
        "torch.linalg", "norm matrix_norm eigvalsh svd svdvals matrix_rank", "compute", **_GUARDED
    ),
    call("torch.nn.functional", _FUNCTIONAL, "compute", **_GUARDED),
    call("torch.autograd", "grad", "compute data", keywords=ANY, positional=3, through=_gradients),
    call("torch.cuda", "is_available device_count"),
    call("torch.cuda", f"{_DEVICE_MEMORY} current_device", "compute", keywords="device"),
    call("torch.mps", "empty_cache current_allocated_memory synchronize", "compute"),
    call("torch.backends.mps", "is_available"),
    call("torch.distributed", "is_available is_initialized get_rank get_world_size"),
]
KINDS = [
    Kind(
        "Tensor",
        [
            read(
                "", "shape ndim dtype device requires_grad is_cuda is_sparse is_leaf", is_open=True
            ),
            read("", "grad data T mT", is_open=True),
            call("", "size dim ndimension numel nelement __len__", keywords="dim", is_open=True),
            call("", "element_size is_floating_point is_contiguous", is_open=True),
            call("", "item __bool__ __float__ __int__ __index__ __repr__ __str__", through=_plain),
            call("", "__deepcopy__", "compute", run=_copy, unless=_single_numbers),
            call("", "__format__", run=_format),
            call("", "tolist __iter__", through=_listing),
            call("", "numpy __array__", keywords="force", run=_numpy),
            call("", f"{_ELEMENTWISE} {_REDUCING} {_OPERATORS}", "compute", **_READING),
            call("", f"{_REARRANGING} {_CONVERTING}", "compute", **_READING),
            call("", "detach", "compute", unless=_single_numbers),
            call("", "__getitem__", "compute", through=_index, unless=_single_numbers),
            call("", _IN_PLACE, "compute", **_WRITING),
            call("", f"{_GENERAL} {_GENERAL_METHODS}", "compute", **_GUARDED),
            call("", "backward", "compute weights", keywords="retain_graph", through=_backward),
            call("", "requires_grad_", keywords="requires_grad", run=_require_grad, is_open=True),
            write("", "requires_grad", "", run=_assign, is_open=True),
            write("", "data grad", "compute", run=_assign),
        ],
        is_passable=True,
        size=_kept_bytes,
        save=_save,
        load=_load,
    ),
    Kind("Parameter", is_lasting=True, is_handed=True, guard="data"),
    Kind(
        "dtype",
        [read("", "is_floating_point itemsize"), call("", "__repr__ __str__"), _CONSTANT],
        is_passable=True,
        is_lasting=True,
        save=lambda _, dtype: _name(dtype),
        load=_dtype,
    ),
    Kind(
        "device",
        [read("", "type index"), call("", _SHOWN), _CONSTANT],
        is_passable=True,
        save=lambda _, device: str(device),
        load=lambda _, name: torch.device(name),
    ),
    Kind("finfo", [read("", "bits eps max min tiny")]),
    Kind("iinfo", [read("", "bits max min")]),
    Kind("TorchVersion", [call("", "__str__ __repr__ __ge__ __gt__ __le__ __lt__ split")]),
    Kind(
        "OwnGenerator",
        [call("", "manual_seed initial_seed")],
        is_passable=True,
        save=lambda _, it: [str(it.device), it.get_state().numpy().tobytes()],
        load=lambda session, saved: _generator(session, *saved),
    ),
    *(Kind(name, _MODE) for name in ("no_grad", "enable_grad", "inference_mode", "autocast")),
    # A context manager that another table has made.
    Kind("Block", _MODE),
]
