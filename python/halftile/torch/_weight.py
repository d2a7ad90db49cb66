"""The tensor subclass that holds a compressed weight."""

from __future__ import annotations

import copy
import functools
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._frameworks import check_matrix
from .._matrix import PackedMatrix
from . import _quantized_format
from ._formats import Encoded, Format, from_dense, from_portable, is_transformed, try_from_dense
from ._stacked import stack

#: How to go on, for a write that a compressed weight cannot take.
REMEDY = (
    "leave out the parameters that have requires_grad=False, or change `w = weight.to_dense()` and then call "
    "`weight.copy_(halftile.prune(w))`; for a quantised weight, copy `halftile.quantize(w, ...).dequantize()`. To "
    "merge an adapter or train the weight, use a dense model: halftile.torch.densify makes this one dense, and the "
    "`exclude` of sparsify and quantize keeps a layer so"
)
_TRANSPOSED = "their transpose is 2:4. The weight is out x in, even where it replaces a Conv1D's, which is in x out"
_NO_MEMORY = "a compressed weight has no dense memory to share: take its to_dense()"
_COPIES = (Tensor.copy_, Tensor.__setitem__)


class View(NamedTuple):
    """Where a tensor's elements lie in the contiguous dense matrix."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> View:
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


@dataclass(frozen=True)
class _OpaqueAddress:
    address: int
    view: View

    def __index__(self) -> int:
        raise RuntimeError(_NO_MEMORY)


class CompressedWeight(Tensor):
    """A frozen matrix, or stack of experts, that is stored compressed, with the dense one's shape and type.

    Products of the form `x @ weight.T` run on halftile's kernels. `copy_`, `.to()` and setting `.data` compress again.
    Any other read sees the dense values, and any other write raises. A view, such as a slice or the transpose, is a
    `CompressedWeight` on the same data, so a write through one is never lost.
    """

    __module__ = "halftile.torch"

    _format: Format
    _data: Tensor
    _is_whole: bool  # It is the format's matrix, and not some other view of it.

    @staticmethod
    def __new__(cls: type[CompressedWeight], data: Tensor, requires_grad: bool = False, **_: object) -> Any:
        """As `nn.Parameter`, from a 2:4 matrix. accelerate makes a parameter anew this way, with its old attributes."""
        if isinstance(data, CompressedWeight) and data._is_whole:
            return as_parameter((data._format, data._data)).requires_grad_(requires_grad)
        check_matrix(data, "the weight")
        dense = data.to_dense()
        if _transpose_is_two_of_four(dense) and not torch.equal(dense, dense.t()):
            raise ValueError(
                "this square matrix is 2:4 down its columns, so it may be a Conv1D's, which lies the other way round: "
                "give it to its layer through load_state_dict or SparseLinear.from_dense"
            )
        try:
            encoded = from_dense(dense)
        except ValueError as error:
            remedy = "dense values reach a quantised layer through load_state_dict, but not from an offload to disk"
            raise ValueError(f"{error}; {remedy}") from None
        return as_parameter(encoded).requires_grad_(requires_grad)

    @classmethod
    def _wrap(cls, form: Format, data: Tensor, view: View | None = None) -> CompressedWeight:
        sides, line = form.shape, max(form.cols, 1)
        whole = View(form.dtype, sides, (line, 1) if len(sides) == 2 else (sides[1] * line, line, 1), 0)
        dtype, shape, strides, offset = view or whole
        weight = Tensor._make_wrapper_subclass(cls, shape, strides, offset, dtype=dtype, device=data.device)
        # Or `dense.data = weight` and C++ extensions would follow a null pointer.
        storage = torch._C._storage_address(weight)  # type: ignore[attr-defined]
        torch._C._set_storage_data_ptr_access_error_msg(storage, _NO_MEMORY)
        vars(weight).update(_format=form, _data=data, _is_whole=view is None or view == whole)
        return weight

    def to_dense(self, *args: Any, **kwargs: Any) -> Tensor:
        """A new ordinary tensor with the same values."""
        dense = self._read()
        return (dense.clone() if dense._base is self._data else dense).to_dense(*args, **kwargs)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        """The size of the compressed matrix."""
        return self._data.nbytes if self._is_whole else self.numel() * self.itemsize

    def tolist(self) -> Any:
        return self._read().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        """A read-only copy, as a write to it would not reach the weight."""
        array = self.to_dense().numpy(force=force)
        array.flags.writeable = False
        return array

    def data_ptr(self) -> Any:
        """Tools compare addresses to find tied weights. One that reads at this address fails."""
        return _OpaqueAddress(self._data.data_ptr(), View.of(self))

    def share_memory_(self) -> Any:
        self._data.share_memory_()
        return self

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        raise BufferError(_NO_MEMORY)

    def requires_grad_(self, mode: bool = True) -> Any:
        if mode:
            warnings.warn(f"a compressed weight stays frozen: {REMEDY}", stacklevel=2)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            self._assign(self._encode(value))
        elif name == "requires_grad":
            self.requires_grad_(value)
        else:
            super().__setattr__(name, value)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"CompressedWeight(shape={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = self._wrap(self._format, copy.deepcopy(self._data, memo), View.of(self))
        vars(twin).update({name: copy.deepcopy(value, memo) for name, value in vars(self).items()})
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._is_whole:
            return self.to_dense().clone().__reduce_ex__(protocol)
        return _restore_weight, (self._format.to_portable(self._data), isinstance(self, nn.Parameter))

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["_data"], (self._format, None if self._is_whole else View.of(self))

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Tensor], context: Any, shape: Any, strides: Any) -> Any:
        form, view = context
        return CompressedWeight._wrap(form, tensors["_data"], view and view._replace(shape=shape, strides=strides))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """A short cut for `F.linear`, which would otherwise arrive as a transpose and a product."""
        if func is nn.functional.linear and not kwargs and not is_transformed():
            x, weight, bias = (*args, None)[:3]
            if type(weight) is CompressedWeight and weight._is_whole and _is_plain_call(x, weight._format, bias):
                return weight._format.linear(weight._data, x, bias)
        with torch._C.DisableTorchFunctionSubclass():
            if func in _COPIES and isinstance(args[0], CompressedWeight):
                with torch.no_grad():  # Or the weight would take on the source's history.
                    return func(*args, **(kwargs or {}))
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _dispatcher()(func, args, kwargs or {})

    def _alias(self, view: View, cls: type[CompressedWeight] | None = None) -> Any:
        """Another tensor on the same data."""
        # A view shares the version counter, or the lack of one.
        with torch._C._InferenceMode(self.is_inference()):
            return (cls or type(self))._wrap(self._format, self._data, view)

    def _read(self) -> Tensor:
        """The values as a plain tensor, which must not be written."""
        return self._view_of(self._format.expand(self._data))

    def _view_of(self, matrix: Tensor) -> Tensor:
        """The same view of another contiguous matrix."""
        flat = matrix.view(-1) if self.dtype == matrix.dtype else matrix.view(-1).view(self.dtype)
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    def _holds_matrix(self, transposed: bool) -> bool:
        """Whether this, or each matrix of this batch, is the whole weight or its transpose."""
        form = self._format
        dtype, shape, strides, offset = View.of(self)
        if len(shape) < 2 or offset != 0 or dtype != form.dtype:
            return False
        axes = [(form.rows, form.cols), (form.cols, 1)]  # Size and stride.
        wanted = [(size, 0) for size in shape[:-2]] + (axes[::-1] if transposed else axes)
        found = zip(shape, strides, wanted, strict=True)
        return all(size == axis[0] and (size == 1 or stride == axis[1]) for size, stride, axis in found)

    def _as_matrix(self) -> PackedMatrix | None:
        """The same bytes for the array interface, if they are packed and this is the matrix or its transpose."""
        if not (self._is_whole or (self.dim() == 2 and self._holds_matrix(transposed=True))):
            return None
        matrix = self._format.as_matrix(self._data)
        if matrix is not None:
            matrix._transposed = not self._is_whole
        return matrix

    def _encode(self, values: object) -> Encoded:
        """New data for this weight."""
        if not (self._is_whole and isinstance(values, Tensor) and values.dim() == self.dim()):
            raise TypeError(f"a compressed weight can only be replaced whole, by a tensor of its rank: {REMEDY}")
        if isinstance(values, CompressedWeight):
            if values._is_whole:
                return values._format, values._data.clone()
            values = values._read()
        try:
            return self._format.encode(self._data, values)
        except ValueError as error:
            remedy = _TRANSPOSED if _transpose_is_two_of_four(values) else REMEDY
            raise ValueError(f"a compressed weight cannot take these values ({error}): {remedy}") from None

    def _assign(self, encoded: Encoded) -> None:
        """As setting `.data` of a dense tensor: this object changes, and earlier views keep the old values."""
        new = CompressedWeight._wrap(*encoded)
        super().__setattr__("data", new)
        vars(self).update(vars(new))


@functools.cache
def _dispatcher() -> Any:
    from ._dispatch import dispatch  # Not at the top, as it needs the class above.

    return dispatch


def as_parameter(encoded: Encoded) -> Any:
    return nn.Parameter(CompressedWeight._wrap(*encoded), requires_grad=False)


def _transpose_is_two_of_four(matrix: Tensor) -> bool:
    """Only for a square matrix, whose shape does not show which way round it lies."""
    return matrix.shape == (len(matrix),) * 2 and not matrix.is_meta and try_from_dense(matrix.t()) is not None


def _is_plain_call(x: Tensor, form: Format, bias: Tensor | None) -> bool:
    """Other calls of `F.linear` broadcast or fail, and PyTorch knows how."""
    return (
        not isinstance(x, CompressedWeight)
        and not x.is_nested
        and x.dim() > 0
        and x.shape[-1:] == form.shape[1:]
        and (bias is None or bias.shape == (form.rows,))
    )


def _from_any_portable(parts: dict[str, Any]) -> Encoded:
    if "members" in parts:
        return stack(list(map(_from_any_portable, parts["members"])), parts["parts"], parts["transposed"])
    return _quantized_format.from_portable(parts) if "codes" in parts else from_portable(parts)


def _restore_weight(parts: dict[str, Any], is_parameter: bool) -> Any:
    encoded = _from_any_portable(parts)
    return as_parameter(encoded) if is_parameter else CompressedWeight._wrap(*encoded)


_restore_weight.__module__ = "halftile.torch"  # Pickles record this name.
torch.serialization.add_safe_globals([_restore_weight])
