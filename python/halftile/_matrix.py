"""What the packed matrices have in common."""

import importlib.util
from typing import Any

from ._frameworks import Framework, find_framework, is_gpu, memory_of


class PackedMatrix:
    """An immutable matrix in the packing of one device. Its bytes are an array of the framework that it came from."""

    _framework: Framework
    _packed: Any
    _shape: tuple[int, int]
    _device: str
    _view: Any  # The matrix as the extension takes it.
    _transposed = False  # Its checkpoint's model holds the dense weight as in x out.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense matrix."""
        return self._shape

    @property
    def device(self) -> str:
        """One of `devices()`."""
        return self._device

    @property
    def nbytes(self) -> int:
        """The size of the packed bytes, with their padding to whole tiles."""
        return int(self._packed.nbytes)

    def to(self, device: object) -> Any:
        """This matrix on another device."""
        raise NotImplementedError

    def to_dense(self) -> Any:
        """A new array of the values."""
        raise NotImplementedError

    def __matmul__(self, other: Any) -> Any:
        from ._products import matmul  # That module imports this one.

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        """No kernel takes a packed right factor, so the framework multiplies its dense values."""
        return other @ self.to_dense()

    @property
    def __array_priority__(self) -> float:
        """CuPy leaves `@` to a right factor only if this is above its own 100. NumPy converts the matrix instead."""
        return 101 if is_gpu(self._device) else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_gpu(self._device):
            raise TypeError(f"NumPy has no arrays on {self._device}: call .to('cpu') first, or .to_dense()")
        if copy is False:
            raise ValueError("a packed matrix has no dense memory to share: allow a copy")
        values = self._move(self.to_dense(), find_framework("numpy"), "cpu")
        return values if dtype is None else values.astype(dtype, copy=False)

    @property
    def _emulator(self) -> str | None:
        """What a pickle says of the device. A framework restores its arrays where it likes, as with map_location."""
        return None if memory_of(self._device) == self._device else self._device

    def _on(self, packed: Any) -> Any:
        """A matrix of this shape and format on other bytes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _packed=packed)
        vars(twin).pop("_view", None)
        return twin

    def _framework_on(self, device: str) -> Framework:
        """NumPy has no arrays on a GPU, and CuPy none elsewhere."""
        if self._framework.name == "torch":
            return self._framework
        on_gpu = "cupy" if importlib.util.find_spec("cupy") else "torch"
        return find_framework(on_gpu if is_gpu(device) else "numpy")

    def _move(self, array: Any, framework: Framework, device: str) -> Any:
        data = self._framework.to_bytes(array)
        return framework.from_bytes(data, self._framework.dtype_name(array.dtype), array.shape, memory_of(device))
