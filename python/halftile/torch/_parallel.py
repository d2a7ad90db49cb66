"""Compressed layers split over the processes of a `torch.distributed` group."""

import itertools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ._formats import ACTIVATIONS, from_dense
from ._linear import CompressedLinear, SparseLinear, dense_weight
from ._quantized_linear import QuantizedLinear, slice_weight


class _ParallelLinear(nn.Module):
    #: A slice may begin inside a group or block of a quantised weight. `local` then holds that one from its start, so
    #: it has this many rows or columns too many. They meet zeros, or their results are dropped.
    _lead = 0

    def __init__(self, layer: nn.Module, group: Any, axis: int) -> None:
        super().__init__()
        self.group = group
        weight = layer.weight if isinstance(layer, CompressedLinear) else dense_weight(layer)
        self.out_features, self.in_features = shape = weight.shape
        # Whole groups of four, on either axis, so that a column layer's slices are what a row layer takes.
        groups, size = (shape[axis] + 3) // 4, dist.get_world_size(group)
        self._bounds = [min(4 * (groups * rank // size), shape[axis]) for rank in range(size + 1)]
        rank = dist.get_rank(group)
        self._share = slice(self._bounds[rank], self._bounds[rank + 1])

    def _keep_share(self, layer: nn.Module, axis: int) -> None:
        """The bias and the activation go with the outputs."""
        if isinstance(layer, QuantizedLinear):
            weight, self._lead = slice_weight(layer, axis, self._share)
        else:
            weight = from_dense(
                dense_weight(layer).narrow(axis, self._share.start, self._share.stop - self._share.start)
            )
        bias = _copy_of_bias(layer, slice(self._share.start - self._lead, self._share.stop)) if axis == 0 else None
        activation = getattr(layer, "activation", None) if axis == 0 else None
        self.local: CompressedLinear
        if isinstance(layer, QuantizedLinear):
            self.local = QuantizedLinear._from_encoded(weight, bias, activation)._set_activations(layer.activations)
        else:
            self.local = SparseLinear._from_encoded(weight, bias, activation)

    def _with_lead(self, tensor: Tensor) -> Tensor:
        return nn.functional.pad(tensor, (self._lead, 0)) if self._lead else tensor


class ColumnParallelLinear(_ParallelLinear):
    """Each process of `group` keeps a slice of the outputs of `layer`: a sparse, quantised or dense 2:4 layer.

    Every process passes the same layer, and then the same input. With `gather_output` each gets the whole result;
    without, its own slice, which a `RowParallelLinear` with `input_is_parallel` takes.
    """

    __module__ = "halftile.torch"

    def __init__(self, layer: nn.Module, group: Any = None, *, gather_output: bool = True) -> None:
        super().__init__(layer, group, axis=0)
        self.gather_output = gather_output
        self._keep_share(layer, axis=0)

    def forward(self, input: Tensor, addend: Tensor | None = None) -> Tensor:
        """`addend` has the shape of the result."""
        if addend is not None and self.gather_output:
            _check_width(addend, "addend", self.out_features)
            addend = _Share.apply(addend, self.group)[..., self._share]
        y: Tensor = self.local(_Share.apply(input, self.group), None if addend is None else self._with_lead(addend))
        if self._lead:
            y = y[..., self._lead :].contiguous()
        if self.gather_output:
            y = _Gather.apply(y, self.group, self._bounds, self._share)
        return y


class RowParallelLinear(_ParallelLinear):
    """Each process of `group` keeps a slice of the inputs of `layer`: a sparse, quantised or dense 2:4 layer.

    Every process passes the same layer, and gets the whole result. With `input_is_parallel` each passes its own slice
    of the input; without, all of it. The bias, addend and activation follow the sum over the processes,
    which is in float32. A layer that chooses scales for its input does so for each slice on its own.
    """

    __module__ = "halftile.torch"

    def __init__(self, layer: nn.Module, group: Any = None, *, input_is_parallel: bool = False) -> None:
        super().__init__(layer, group, axis=1)
        self.input_is_parallel = input_is_parallel
        self.activation = getattr(layer, "activation", None)
        self._keep_share(layer, axis=1)
        self.bias = _copy_of_bias(layer, slice(None))

    def forward(self, input: Tensor, addend: Tensor | None = None) -> Tensor:
        """`addend` has the shape of the result."""
        if addend is not None:
            _check_width(addend, "addend", self.out_features)
        if not self.input_is_parallel:
            _check_width(input, "the input", self.in_features)
            input = _Share.apply(input, self.group)[..., self._share]
        # A part may overflow a 16-bit type, or cancel against another, so only the whole result is rounded.
        y = _Sum.apply(self.local(self._with_lead(input), out_dtype=_sum_dtype(input)), self.group)
        for term in (addend, self.bias):
            if term is not None:
                y = y + term.to(y.dtype)
        kind = input.device.type
        is_autocast = torch.is_autocast_enabled(kind) and input.dtype != torch.float64
        return ACTIVATIONS[self.activation](y).to(torch.get_autocast_dtype(kind) if is_autocast else input.dtype)


def _copy_of_bias(layer: nn.Module, share: slice) -> nn.Parameter | None:
    bias = getattr(layer, "bias", None)
    return None if bias is None else nn.Parameter(bias.detach()[share].clone(), bias.requires_grad)


def _check_width(tensor: Tensor, name: str, width: int) -> None:
    if tensor.shape[-1:] != (width,):
        raise ValueError(f"{name} must have the shape (..., {width}), but has {tuple(tensor.shape)}")


def _sum_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _summed(tensor: Tensor, group: Any) -> Tensor:
    total = tensor.to(_sum_dtype(tensor), memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total, group=group)
    return total.to(tensor.dtype)


class _Share(torch.autograd.Function):
    """Every process uses the same tensor, so its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _summed(grad, ctx.group), None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, partial: Tensor, group: Any) -> Tensor:
        return _summed(partial, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, piece: Tensor, group: Any, bounds: list[int], share: slice) -> Tensor:
        ctx.share = share
        widths = [end - start for start, end in itertools.pairwise(bounds)]
        padded = nn.functional.pad(piece, (0, max(widths) - piece.shape[-1]))  # gloo gathers equal sizes only.
        pieces = [torch.empty_like(padded) for _ in widths]
        dist.all_gather(pieces, padded, group=group)
        return torch.cat([piece[..., :width] for piece, width in zip(pieces, widths, strict=True)], dim=-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return grad[..., ctx.share], None, None, None
