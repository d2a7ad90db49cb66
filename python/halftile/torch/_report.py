"""What was done to a model's layers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class SparsifyReport:
    """What `sparsify` or `quantize` did. Printing it gives a summary, and `table()` a line for each layer."""

    swapped: list[str] = field(default_factory=list)
    """The names of the layers that it swapped."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each linear layer that it left alone."""
    sparse: list[str] = field(default_factory=list)
    """The swapped layers that are 2:4."""
    errors: dict[str, float] = field(default_factory=dict)
    """By what share of its norm each swapped layer's output changed on the calibration batches, or else its weight."""
    bytes_saved: int = 0
    share: float = 0.0
    """That of the model's parameters, embeddings included, which is now compressed."""
    unreached: list[str] = field(default_factory=list)
    """The layers that no calibration batch reached. They are not pruned, and are rounded to the nearest codes.

    Where batches reached some of a mixture's experts, it has the matrices of the others, such as `experts.3.up_proj`.
    If those experts are to be 2:4, these are pruned by magnitude.
    """
    dense_experts: list[str] = field(default_factory=list)
    """The parameters that hold a mixture's experts outside transformers' interface for them. They stay dense."""

    def __str__(self) -> str:
        pruned = dict.fromkeys((name for name in self.unreached if name.rsplit(".", 2)[0] in self.sparse), UNREACHED)
        rounded = [name for name in self.unreached if name not in self.skipped and name not in pruned]
        lines = [
            *(f"skipped {line}" for line in group_by_reason(self.skipped)),
            *(f"skipped {line}" for line in group_by_reason(dict.fromkeys(self.dense_experts, _FUSED))),
            *(f"only rounded {line}" for line in group_by_reason(dict.fromkeys(rounded, UNREACHED))),
            *(f"pruned by magnitude {line}" for line in group_by_reason(pruned)),
        ]
        return "\n".join(
            [f"swapped {len(self.swapped)} of {len(self.swapped) + len(self.skipped)} linear layers", *lines]
        )

    def table(self) -> str:
        """The swapped layers, from the largest error down, the share that is compressed and the memory saved."""
        names = sorted(self.errors, key=self.errors.__getitem__, reverse=True)
        lines = [f"{self.errors[name]:7.2%}  {'2:4' if name in self.sparse else '':3}  {name}" for name in names]
        return "\n".join(
            [*lines, f"{self.share:.1%} of the model's weights are compressed", f"saved {self.bytes_saved:,} bytes"]
        )


UNREACHED = "no calibration batch reaches it"
_FUSED = "experts outside the interface of transformers are not compressed"


def group_by_reason(reasons: dict[str, str]) -> Iterator[str]:
    """One line for each reason, with the first name that has it."""
    for reason, count in Counter(reasons.values()).items():
        first = next(name for name, why in reasons.items() if why == reason) or "the model"
        yield f"{first}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
