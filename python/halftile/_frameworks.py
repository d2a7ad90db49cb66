"""What differs between NumPy, CuPy and PyTorch: how an array is lent to the extension, made, and moved."""

import functools
import importlib
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _core

Array = TypeVar("Array")
Bytes: TypeAlias = NDArray[np.uint8]
#: Address, type, shape, strides in bytes, device, stream, and the array itself, which this keeps alive.
Description: TypeAlias = tuple[int, str, tuple[int, ...], tuple[int, ...], str, int, object]

CACHE_LINE_BYTES = 64


class Framework(ABC):
    """Types are named as NumPy spells them, and devices as `devices()` does."""

    name: str
    array_type: type
    fp8 = "float8_e4m3fn"  # The type of an array of such codes.

    @abstractmethod
    def describe(self, array: Any) -> object:
        """The array as the extension takes it."""

    @abstractmethod
    def dtype(self, dtype: Any) -> Any:
        """The framework's own object for a type or its name."""

    @abstractmethod
    def dtype_name(self, dtype: Any) -> str: ...

    @abstractmethod
    def device(self, array: Any) -> str: ...

    @abstractmethod
    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        """A new array on the device of `like`, from the framework's allocator."""

    @abstractmethod
    def to_bytes(self, array: Any) -> Bytes:
        """The elements in row-major order, in host memory."""

    @abstractmethod
    def from_bytes(self, data: Bytes, dtype: str, shape: Sequence[int], device: str) -> Any: ...

    def lend(self, array: Any, name: str) -> object:
        """Checks and describes an argument of the caller's."""
        self.check(array, name)
        return self.describe(array)

    def lend_output(self, array: Any, name: str) -> object:
        return self.lend(array, name)

    def stand_in(self, out: Any, sources: Sequence[object], like: Any) -> Any:
        """`out` if it is contiguous and apart from these lent arrays, or else a new array, for `deliver` to copy."""
        lent = self.lend_output(out, "out")
        is_direct = all(_core.is_contiguous_and_apart(lent, source) for source in sources)
        return out if is_direct else self.empty(like, out.shape, out.dtype)

    def empty_bytes(self, like: Any, count: int) -> Any:
        return self.empty(like, (count,), self.dtype("uint8"))

    def synchronize(self, array: Any) -> None:
        """Waits for the work that this thread has queued on the array's device."""
        self.to_bytes(array[:1])

    def lend_workspace(self, like: Any, count: int) -> object:
        return self.describe(self.empty_bytes(like, count))

    def as_rows(self, array: Any) -> Any:
        """Merges the leading dimensions, which copies only where no view can do it."""
        return array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) if array.ndim > 2 else array

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array if array.shape == shape else importlib.import_module(self.name).broadcast_to(array, shape)

    def check(self, array: object, name: str) -> None:
        if framework_of(array, name) is not self:
            raise TypeError(f"{name} is a {type_name(array)}, but must be a {self.name} array like the other operands")

    def check_shape(self, array: Any, name: str, shape: tuple[int, ...]) -> None:
        """For an array that is shaped as the result."""
        self.check(array, name)
        if array.shape != shape:
            raise ValueError(f"{name} must have the shape of the result, {tuple(shape)}, but has {tuple(array.shape)}")


class NumPy(Framework):
    name = "numpy"
    array_type: type = np.ndarray

    def describe(self, array: Any) -> Description:
        return array.ctypes.data, self.dtype_name(array.dtype), array.shape, array.strides, "cpu", 0, array

    def lend_output(self, array: Any, name: str) -> object:
        description = self.lend(array, name)
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only: pass a writable array, or leave it out to get a new one")
        return description

    def dtype(self, dtype: Any) -> Any:
        if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8")):
            try:
                return np.dtype(getattr(importlib.import_module("ml_dtypes"), dtype))
            except ImportError as error:
                raise ImportError(f"NumPy has {dtype} only through ml_dtypes: pip install ml_dtypes") from error
        return np.dtype(dtype)

    def dtype_name(self, dtype: Any) -> str:
        return _spelling(dtype)

    def device(self, array: Any) -> str:
        return "cpu"

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return np.empty(shape, dtype)

    def empty_bytes(self, like: Any, count: int) -> Any:
        # NumPy aligns to 16 bytes only, and vector loads that straddle two cache lines are slow.
        padded = np.empty(count + CACHE_LINE_BYTES, np.uint8)
        return padded[-padded.ctypes.data % CACHE_LINE_BYTES :][:count]

    def to_bytes(self, array: Any) -> Bytes:
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8)

    def from_bytes(self, data: Bytes, dtype: str, shape: Sequence[int], device: str) -> Any:
        if device != "cpu":
            raise ValueError(f"NumPy has no arrays on {device}: choose the framework torch or cupy")
        return data.view(self.dtype(dtype)).reshape(shape)


class CuPy(NumPy):
    name = "cupy"
    fp8 = "uint8"  # CuPy has no 8-bit floats.

    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        self.array_type = self.cupy.ndarray

    def describe(self, array: Any) -> Description:
        stream = self.cupy.cuda.get_current_stream(array.device.id).ptr
        dtype = self.dtype_name(array.dtype)
        return array.data.ptr, dtype, array.shape, array.strides, self.device(array), stream, array

    def lend_output(self, array: Any, name: str) -> object:
        return self.lend(array, name)

    def device(self, array: Any) -> str:
        return f"{'hip' if self.cupy.cuda.runtime.is_hip else 'cuda'}:{array.device.id}"

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        with self.cupy.cuda.Device(like.device.id):
            return self.cupy.empty(shape, dtype)

    def empty_bytes(self, like: Any, count: int) -> Any:
        return self.empty(like, (count,), np.uint8)

    def to_bytes(self, array: Any) -> Bytes:
        return super().to_bytes(array.get())

    def from_bytes(self, data: Bytes, dtype: str, shape: Sequence[int], device: str) -> Any:
        if not is_gpu(device):
            raise ValueError(f"CuPy has no arrays on {device}: choose a GPU, or the framework numpy")
        with self.cupy.cuda.Device(int(device.partition(":")[2])):
            return self.cupy.ndarray(tuple(shape), self.dtype(dtype), self.cupy.asarray(data).data)


class Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.array_type = self.torch.Tensor
        self.forward_ad = self.torch.autograd.forward_ad

    def describe(self, array: Any) -> object:
        return array

    def lend(self, array: Any, name: str) -> object:
        if self.is_recording():
            raise RuntimeError(
                "torch.jit.trace, make_fx and torch.export cannot record this operation: use a layer of halftile.torch"
            )
        if type(array) is not self.array_type:
            self.check(array, name)
            array = self.with_memory(array, name)
        has_tangent = self.forward_ad._current_level >= 0 and self.forward_ad.unpack_dual(array).tangent is not None
        if has_tangent or (array.requires_grad and self.torch.is_grad_enabled()):
            raise ValueError(
                f"{name} requires a gradient, which this operation would drop: "
                "detach it, call under torch.no_grad(), or use a layer of halftile.torch"
            )
        if array.is_neg():
            raise ValueError(f"{name} is a lazily negated view: call .resolve_neg() on it")
        return array

    def is_recording(self) -> bool:
        """Whether a tracer is at work, which would see a result's allocation but not the kernel that fills it."""
        state = self.torch._C
        if state._len_torch_dispatch_stack() or state._is_torch_function_mode_enabled():
            from torch.fx.experimental.proxy_tensor import get_proxy_mode

            if get_proxy_mode() is not None:
                return True
        return bool(state._is_tracing())

    def with_memory(self, array: Any, name: str) -> Any:
        """A subclass that computes its values, such as DTensor or a compressed weight, has no memory to lend."""
        if is_compressed_weight(array):
            return array.to_dense()
        if self.torch._C._dispatch_keys(array).has(self.torch._C.DispatchKey.Python):
            raise TypeError(f"{name} is a {type_name(array)}, whose values are not in memory: pass a plain tensor")
        return array

    def lend_output(self, array: Any, name: str) -> object:
        if self.lend(array, name) is not array:
            raise ValueError(f"{name} is a compressed weight, which is frozen: write to a plain tensor")
        self.torch.autograd.graph.increment_version(array)  # So that autograd notices if it had saved the array.
        return array

    def lend_workspace(self, like: Any, count: int) -> object:
        return like.new_empty(count, dtype=self.torch.uint8)

    def dtype(self, dtype: Any) -> Any:
        found = getattr(self.torch, dtype, None) if isinstance(dtype, str) else dtype
        if not isinstance(found, self.torch.dtype):
            raise TypeError(f"{dtype!r} is not one of PyTorch's types, such as torch.float32")
        return found

    def dtype_name(self, dtype: Any) -> str:
        return _spelling(dtype)

    def device(self, array: Any) -> str:
        return self.device_name(array.device)

    def device_name(self, device: Any) -> str:
        """PyTorch calls AMD's GPUs cuda too, and means the current one if there is no index."""
        if device.type != "cuda":
            return str(device.type)
        index = self.torch.cuda.current_device() if device.index is None else device.index
        return f"{'hip' if self.torch.version.hip else 'cuda'}:{index}"

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return like.new_empty(size=shape, dtype=dtype)  # By position, the shape takes a microsecond longer to parse.

    def as_rows(self, array: Any) -> Any:
        return array if array.is_contiguous() else super().as_rows(array)

    def to_bytes(self, array: Any) -> Bytes:
        array = self.with_memory(array, "a tensor")
        flat = array.detach().resolve_conj().resolve_neg().cpu().contiguous().as_strided((array.numel(),), (1,))
        data: Bytes = flat.view(self.torch.uint8).numpy()
        return data

    def from_bytes(self, data: Bytes, dtype: str, shape: Sequence[int], device: str) -> Any:
        flat = self.torch.from_numpy(data).as_strided((data.size,), (1,))
        return flat.view(self.dtype(dtype)).reshape(tuple(shape)).to(device.replace("hip", "cuda"))


_FRAMEWORKS: dict[str, type[Framework]] = {"numpy": NumPy, "torch": Torch, "cupy": CuPy}
_framework_of_type: dict[type, Framework] = {}


@functools.cache
def _spelling(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def find_framework(name: str) -> Framework:
    if name not in _FRAMEWORKS:
        raise ValueError(f"framework must be one of {', '.join(_FRAMEWORKS)}, but is {name!r}")
    return _FRAMEWORKS[name]()


def framework_of(array: object, name: str) -> Framework:
    known = _framework_of_type.get(type(array))
    if known is not None:
        return known
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: call .filled() on it")
    for framework in (find_framework(module) for module in _FRAMEWORKS if sys.modules.get(module)):
        if isinstance(array, framework.array_type):
            return _framework_of_type.setdefault(type(array), framework)
    hint = f": {array._HINT}" if hasattr(array, "_HINT") else ""
    raise TypeError(f"{name} must be a dense NumPy, PyTorch or CuPy array, but is a {type_name(array)}{hint}")


def deliver(result: Any, out: Any) -> Any:
    """What a call returns, whose kernel may have written to a stand-in for `out`."""
    if out is None or result is out:
        return result
    out[...] = result
    return out


def is_compressed_weight(array: object) -> bool:
    """Without importing `halftile.torch`, which defines the class."""
    return hasattr(array, "_as_matrix")


def as_number(value: Any, name: str) -> Any:
    """A scalar may be a tensor, unless that would lose a gradient or be recorded as a constant."""
    torch = sys.modules.get("torch")
    return find_framework("torch").lend(value, name) if torch and isinstance(value, torch.Tensor) else value


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def is_gpu(device: str) -> bool:
    return device.startswith(("cuda", "hip"))


def memory_of(device: str) -> str:
    """The device whose memory holds the arrays of `device`: an emulator's are on the host."""
    return device if is_gpu(device) else "cpu"


def check_matrix(array: Any, name: str) -> None:
    if len(array.shape) != 2:
        raise ValueError(f"{name} must be a matrix, but has the shape {tuple(array.shape)}")
