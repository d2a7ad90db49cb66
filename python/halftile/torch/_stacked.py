"""The format of a mixture's experts: compressed matrices of one format, evenly spaced in one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._stack import ALIGNMENT
from ._formats import Encoded, Format, dense_linear
from ._quantized_format import Prepacked, from_quantized


@dataclass(frozen=True)
class Stacked(Format):
    """The values are (experts, parts * out, in), or with `transposed` (experts, in, parts * out).

    Each expert has `parts` matrices, as a gate and an up projection have scales of their own, and are two operands of
    the gated kernel. The data is (experts, parts, padded size). `rows` counts those of all experts.
    """

    member: Format
    member_shape: tuple[int, ...]
    """That of one matrix's data."""
    experts: int
    parts: int
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.experts, self.rows // self.experts, self.cols

    def members(self, data: Tensor) -> list[Encoded]:
        """On the same memory, expert after expert."""
        size = torch.Size(self.member_shape).numel()
        return [(self.member, line[:size].view(self.member_shape)) for line in data.flatten(0, 1)]

    def encode(self, data: Tensor, dense: Tensor) -> Encoded:
        if dense.shape != self.shape:
            raise ValueError(f"they have the shape {tuple(dense.shape)}, not {self.shape}")
        pairs = zip(self.members(data), matrices(dense, self.parts, self.transposed), strict=True)
        return stack([form.encode(old, values) for (form, old), values in pairs], self.parts, self.transposed)

    def expand(self, data: Tensor) -> Tensor:
        dense = data.new_empty(self.shape, dtype=self.dtype)
        for (form, part), values in zip(self.members(data), matrices(dense, self.parts, self.transposed), strict=True):
            values.copy_(form.expand(part))
        return dense.view(self.rows, self.cols)

    def convert(self, data: Tensor, dtype: torch.dtype, device: torch.device) -> Encoded:
        members = [form.convert(part, dtype, device) for form, part in self.members(data)]
        return stack(members, self.parts, self.transposed)

    def to_portable(self, data: Tensor) -> dict[str, Any]:
        members = [form.to_portable(part) for form, part in self.members(data)]
        return {"members": members, "parts": self.parts, "transposed": self.transposed}

    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        """With the rows of all experts as one matrix, for which there is no kernel."""
        return dense_linear(x, self.expand(data), bias, addend, activation, out_dtype)


def matrices(dense: Tensor, parts: int, transposed: bool) -> list[Tensor]:
    """The (out, in) views of a dense stack, expert after expert."""
    dense = dense.mT if transposed else dense
    rows = dense.shape[1] // parts
    return [dense[expert].narrow(0, part * rows, rows) for expert in range(len(dense)) for part in range(parts)]


def member_of(form: object) -> Any:
    """The format of each matrix, whether this is a stack or not."""
    return form.member if isinstance(form, Stacked) else form


def can_stack(forms: Sequence[Format]) -> bool:
    """Whether they differ at most in that some quantised ones are 2:4."""
    kinds = {
        (form.dtype, form.rows, form.cols, form.scheme._replace(sparse=False)) if isinstance(form, Prepacked) else form
        for form in set(forms)
    }
    return len(kinds) == 1


def stack(members: Sequence[Encoded], parts: int, transposed: bool) -> Encoded:
    """A copy of matrices that `can_stack`. It is 2:4 only if they all are."""
    if len({form for form, _ in members}) > 1:
        members = [_without_sparsity(form, data) for form, data in members]
    member, first = members[0]
    experts, size = len(members) // parts, first.numel()
    data = first.new_zeros(experts, parts, size + -size % ALIGNMENT)
    for line, (_, values) in zip(data.flatten(0, 1), members, strict=True):
        line[:size] = values.flatten()
    rows, cols = (member.cols, parts * member.rows) if transposed else (parts * member.rows, member.cols)
    return Stacked(member.dtype, experts * rows, cols, member, tuple(first.shape), experts, parts, transposed), data


def _without_sparsity(form: Format, data: Tensor) -> Encoded:
    assert isinstance(form, Prepacked)
    return from_quantized(form.unpack(data), form.dtype, False) if form.scheme.sparse else (form, data)
