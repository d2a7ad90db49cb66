"""What each of PyTorch's operators does with a `CompressedWeight`.

A product runs a kernel, a view stays compressed, `copy_` and `to` compress again, any other read sees the dense values,
and any other write raises.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ._formats import is_real
from ._weight import REMEDY, CompressedWeight, View

aten = torch.ops.aten

#: A handler returns NotImplemented to leave a call to the general rules.
_HANDLERS: dict[object, Callable[..., Any]] = {}
#: These take only the type, the device and perhaps the shape from a tensor.
_FACTORIES = {
    getattr(aten, name) for fill in ("empty", "zeros", "ones", "full") for name in (f"new_{fill}", f"{fill}_like")
}


def dispatch(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func in _HANDLERS and (result := _HANDLERS[func](*args, **kwargs)) is not NotImplemented:
        return result
    if any(isinstance(out, CompressedWeight) and out._format.is_frozen for out in _written(func, args, kwargs)):
        raise RuntimeError(f"{func} would write to a compressed weight, which is frozen: {REMEDY}")
    # Under inference_mode, operators such as `linear` and `reshape` arrive before they are broken down.
    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    if func.is_view and isinstance(args[0], CompressedWeight):
        return _view(func, *args, **kwargs)
    read = _without_values if func.overloadpacket in _FACTORIES else CompressedWeight._read
    args, kwargs = pytree.tree_map_only(CompressedWeight, read, (args, kwargs))
    return func(*args, **kwargs)


def _handles(*funcs: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(funcs, handler))
        return handler

    return register


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[object]:
    for index, argument in enumerate(func._schema.arguments):
        # The collectives of torch.distributed declare their writes only by an underscore.
        by_name = index == 0 and func._schema.name.endswith("_")
        if by_name or (argument.alias_info is not None and argument.alias_info.is_write):
            yield from pytree.tree_leaves(args[index] if index < len(args) else kwargs.get(argument.name))


def _without_values(weight: CompressedWeight) -> Tensor:
    return weight._data.new_empty((), dtype=weight.dtype).expand(weight.shape)


def _view(func: Any, weight: CompressedWeight, *args: Any, **kwargs: Any) -> Any:
    """The operator works out the geometry on a tensor without memory."""
    form = weight._format
    with torch.utils._python_dispatch._disable_current_modes():  # A tracer must not record the stand-in.
        views = func(
            weight._view_of(torch.empty(form.rows, form.cols, dtype=form.dtype, device="meta")), *args, **kwargs
        )
    if any(view.is_neg() or view.is_conj() for view in pytree.tree_leaves(views)):
        return func(weight._read(), *args, **kwargs)
    return pytree.tree_map(lambda view: weight._alias(View.of(view)), views)


@_handles(aten.detach.default, aten.alias.default)
def _alias(weight: CompressedWeight) -> Any:
    return weight._alias(View.of(weight))


@_handles(aten.t.default, aten.permute.default)
def _transpose(weight: CompressedWeight, axes: Sequence[int] = (1, 0)) -> Any:
    """Quicker than the general rule, for `x @ weight.T`."""
    dtype, shape, strides, offset = View.of(weight)
    is_transpose = len(shape) == 2 and tuple(axes) == (1, 0)
    return weight._alias(View(dtype, shape[::-1], strides[::-1], offset)) if is_transpose else NotImplemented


@_handles(aten.new_empty.default)
def _new_empty(weight: CompressedWeight, size: Sequence[int], **options: Any) -> Any:
    """The `async_save` of torch.distributed.checkpoint copies a subclass by this alone, and then its attributes."""
    if tuple(size) != weight.shape:
        return NotImplemented
    return _without_values(weight).new_empty(size, **options).copy_(weight._read())


@_handles(aten.empty_like.default)
def _empty_like(weight: CompressedWeight, **options: Any) -> Any:
    """`Module.to_empty` makes this the layer's new weight, so it must fit any format."""
    return torch.zeros_like(_without_values(weight), **options)


@_handles(aten.record_stream.default)
def _record_stream(weight: CompressedWeight, stream: Any) -> None:
    aten.record_stream.default(weight._data, stream)


@_handles(aten.mm.default, aten.bmm.default)
def _product(a: Any, b: Any, bias: Tensor | None = None, out_dtype: torch.dtype | None = None) -> Any:
    if a.dtype != b.dtype or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        return NotImplemented
    if isinstance(b, CompressedWeight) and b._holds_matrix(transposed=True):
        return b._format.linear(b._data, _plain(a), bias, out_dtype=out_dtype)
    if isinstance(a, CompressedWeight) and a._holds_matrix(transposed=False) and bias is None:
        return a._format.linear(a._data, _plain(b).mT, None, out_dtype=out_dtype).mT.contiguous()
    is_backward = torch._C._current_graph_task_id() != -1  # It has no other way.
    if not is_backward and (isinstance(a, CompressedWeight) or isinstance(b, CompressedWeight)):
        warnings.warn(
            "a product other than x @ weight.T expands a compressed weight at every call, which is slower than a dense "
            "layer: keep that layer dense with the `exclude` of sparsify or quantize",
            stacklevel=1,
        )
    return NotImplemented


@_handles(aten.mv.default)
def _product_with_vector(a: Tensor, vector: Tensor) -> Any:
    return aten.mm.default(a, vector.unsqueeze(-1)).squeeze(-1)


@_handles(aten.addmm.default, aten.baddbmm.default)
def _product_with_addend(addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if addend.dtype != b.dtype:
        return NotImplemented
    if addend.shape == b.shape[-1:] and alpha == beta == 1 and isinstance(b, CompressedWeight):
        return _product(a, b, _plain(addend))
    product = _product(a, b, out_dtype=torch.promote_types(b.dtype, torch.float32))  # To round only once.
    if product is NotImplemented:
        return product
    return (product * alpha if beta == 0 else product.mul_(alpha).add_(_plain(addend), alpha=beta)).to(b.dtype)


def _plain(tensor: Tensor) -> Tensor:
    return tensor._read() if isinstance(tensor, CompressedWeight) else tensor


@_handles(aten._to_copy.default)
def _to_copy(weight: CompressedWeight, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    dtype, device = dtype or weight.dtype, device or weight.device
    # Packing waits for the device, which a trace or a CUDA graph cannot hold.
    is_recorded = type(weight._data) is not Tensor or torch._C._len_torch_dispatch_stack() > 0
    if is_recorded or (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
        return NotImplemented
    if not (weight._is_whole and is_real(dtype)) or options.get("pin_memory"):
        return NotImplemented
    return weight._wrap(*weight._format.convert(weight._data, dtype, device))


@_handles(aten.copy_.default)
def _copy(target: Tensor, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(target, CompressedWeight) or not _covers_matrix(target):
        return NotImplemented
    form = target._format
    if target.is_meta:
        return target
    found, data = None, target._data
    if isinstance(source, CompressedWeight) and source._is_whole and target._is_whole and source.shape == target.shape:
        found, data = source._format, source._data
        if (found, data.device) != (form, target.device):
            found, data = _copy_out_of(source, target)
    if found != form:  # The values may still fit.
        dense = torch.empty(form.shape, dtype=form.dtype, device=target.device)
        target._view_of(dense).copy_(_plain(source) if isinstance(source, Tensor) else source)
        found, data = CompressedWeight._wrap(form, target._data)._encode(dense)
    if found != form:
        raise ValueError(f"a weight that is {form} cannot be filled from one that is {found}: set its .data instead")
    target._data.copy_(data)  # In place, so that views and captured graphs see the new weight.
    torch.autograd.graph.increment_version(target._data)  # A backward pass may still need the old one.
    return target


def _copy_out_of(source: CompressedWeight, target: CompressedWeight) -> Any:
    if source.is_meta:
        raise NotImplementedError("a weight on the meta device has no values to copy")
    return source._format.convert(source._data, target.dtype, target.device)


def _covers_matrix(view: CompressedWeight) -> bool:
    """Whether the view holds each element once, as the transpose and the flattened matrix do."""
    form = view._format
    is_dense = torch._prims_common.is_non_overlapping_and_dense_or_false(view)
    return is_dense and view.dtype == form.dtype and view.numel() == form.rows * form.cols


@_handles(aten._foreach_copy_.default)
def _foreach_copy(targets: list[Tensor], sources: list[Tensor], non_blocking: bool = False) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source, non_blocking)


@_handles(aten.lerp_.Scalar, aten.lerp_.Tensor)
def _lerp(start: Tensor, end: Tensor, weight: object) -> Any:
    """An average of models, as `AveragedModel` keeps, has no work to do on a weight that is frozen in both."""
    return start if isinstance(start, CompressedWeight) and torch.equal(start, end) else NotImplemented


@_handles(aten._foreach_lerp_.Scalar)
def _foreach_lerp(starts: list[Tensor], ends: list[Tensor], weight: float) -> None:
    for start, end in zip(starts, ends, strict=True):
        start.lerp_(end, weight)


if torch.distributed.is_available():

    @_handles(torch.ops.c10d.broadcast_.default)
    def _broadcast(tensors: list[Tensor], *args: Any) -> Any:
        """DistributedDataParallel begins by sending each parameter from the first process to the others."""
        dense = [tensor.to_dense() for tensor in tensors]
        _, work = torch.ops.c10d.broadcast_.default(dense, *args)
        if (pending := torch.distributed.Work.unbox(work)) is not None:
            pending.wait()
        for tensor, values in zip(tensors, dense, strict=True):
            tensor.copy_(values)
        return tensors, work
