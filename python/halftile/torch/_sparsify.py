"""Swaps a model's 2:4 layers for sparse ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .. import _sparse
from . import _formats
from ._candidates import EXPANDED, choose_layers, free_layers, is_head
from ._linear import SparseLinear, dense_weight
from ._observe import observe
from ._quantized_format import Prepacked
from ._quantized_linear import AnyActivations, QuantizedLinear


@dataclass
class SparsifyReport:
    """What `sparsify` or `quantize` did. Printing it gives a summary."""

    swapped: list[str] = field(default_factory=list)
    """The names of the layers that it swapped."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each linear layer that it left alone."""

    def __str__(self) -> str:
        total = f"swapped {len(self.swapped)} of {len(self.swapped) + len(self.skipped)} linear layers"
        return "\n".join([total, *(f"skipped {line}" for line in group_by_reason(self.skipped))])


def group_by_reason(reasons: dict[str, str]) -> Iterator[str]:
    """One line for each reason, with the first name that has it."""
    for reason, count in Counter(reasons.values()).items():
        first = next(name for name, why in reasons.items() if why == reason) or "the model"
        yield f"{first}{f' and {count - 1} more' if count > 1 else ''}: {reason}"


def sparsify(
    model: nn.Module, *, prune: bool = False, calibration: Iterable[Any] | None = None, exclude: Iterable[str] = ()
) -> SparsifyReport:
    """Replaces, in place, each `nn.Linear` and GPT-2 `Conv1D` whose weight is 2:4 by a `SparseLinear`.

    Args:
        model: Its dense weights are freed one by one. Tied weights, and those whose dense values it needs, stay.
        prune: First prunes each weight to 2:4 by magnitude. This costs accuracy until the model is fine-tuned. The
            heads of a Hugging Face model, which lie outside its numbered blocks, are not pruned.
        calibration: Batches for the model: tensors, tuples of arguments, or mappings of keywords. Prunes by
            |weight| times the norm of the input that the weight meets, which loses less.
        exclude: Names of layers to leave alone, with `*` for any text.
    """
    reasons = choose_layers(model, exclude)
    prunable = {
        name for name in free_layers(reasons) if (prune or calibration is not None) and not is_head(model, name)
    }
    norms = {} if calibration is None else _calibrate(model, prunable, calibration, reasons)

    report = SparsifyReport(skipped={name: reason for name, reason in reasons.items() if reason is not None})
    for name in free_layers(reasons):
        if swap_if_two_of_four(model, name, name in prunable, norms.get(name)):
            report.swapped.append(name)
        else:
            report.skipped[name] = "not 2:4" + (", and heads are not pruned" if prunable else "")
    return report


def swap_if_two_of_four(model: nn.Module, name: str, prune: bool = False, input_norm: Tensor | None = None) -> bool:
    weight = dense_weight(model.get_submodule(name))
    if prune:
        weight = _sparse.prune(weight, None if input_norm is None else weight.abs() * input_norm)
    encoded = _formats.try_from_dense(weight)
    if encoded is None:
        return False
    replace(model, name, encoded)
    return True


def replace(model: nn.Module, name: str, weight: _formats.Encoded, activations: AnyActivations = None) -> None:
    """Puts a layer with this weight in the place of another. `activations` are for a quantised weight."""
    old = model.get_submodule(name)
    if isinstance(weight[0], Prepacked):
        model.set_submodule(name, QuantizedLinear._like(old, weight)._set_activations(activations))
    else:
        model.set_submodule(name, SparseLinear._like(old, weight))


def _calibrate(
    model: nn.Module, names: set[str], batches: Iterable[Any], reasons: dict[str, str | None]
) -> dict[str, Tensor]:
    """The 2-norm of each input feature over all tokens. A layer that no batch reaches has none.

    Adds a reason for each layer whose dense values the batches needed.
    """
    if isinstance(batches, Tensor | Mapping):
        raise TypeError("calibration must be a list of batches, but is one batch: put it in a list")
    usages = observe(model, free_layers(reasons), batches)
    reasons.update({name: EXPANDED for name, usage in usages.items() if usage.is_expanded})
    wanted = names.intersection(free_layers(reasons))
    squares = {name: usage.squares for name, usage in usages.items() if name in wanted and usage.squares is not None}
    if wanted and not squares:
        raise ValueError("calibration has no batch that reaches a linear layer")
    for name, total in squares.items():
        if not total.isfinite().all():
            raise ValueError(f"calibration gives {name} an input that is not finite: check the batches and the type")
    # A feature that is always zero must still rank above a weight that is zero.
    return {name: total.sqrt().clamp_min(1e-12) for name, total in squares.items()}
