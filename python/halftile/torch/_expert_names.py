"""The names under which a checkpoint holds each expert's matrices, read from transformers' own conversions."""

from __future__ import annotations

from typing import Any

from ._experts import projections


def default_conversions(model: Any) -> list[Any]:
    """Those that transformers tries when it loads a model of this kind."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    return list(get_model_conversion_mapping(model, add_legacy=False))


def own_conversions(model: Any) -> list[Any]:
    """Those that it undoes when it saves this model: the ones that loading needed, if it was loaded."""
    if (used := getattr(model, "_weight_conversions", None)) is not None:
        return list(used)
    return [each for each in default_conversions(model) if type(each).__name__ != "PrefixChange"]


def joins_experts(conversion: Any) -> bool:
    """Beside a `quantization_config`, transformers takes it that all the matrices of such a conversion are codes."""
    patterns = conversion.source_patterns
    is_for_experts = hasattr(conversion, "operations") and all("experts" in pattern for pattern in patterns)
    return is_for_experts and any(pattern.endswith(".weight") for pattern in patterns)


def find_matrix_keys(model: Any, name: str, conversions: list[Any]) -> dict[str, list[str]] | None:
    """For each weight of these experts, the keys of its matrices, or None if the checkpoint holds it otherwise.

    They are for a state dict, to which saving then applies its renamings.
    """
    experts, keys = model.get_submodule(name), {}
    for projection, parts in projections(experts).items():
        wanted = [("MergeModulelist", 0), ("Concatenate", 1)][: len(parts)]
        for conversion in filter(joins_experts, conversions):
            steps = [(type(step).__name__, getattr(step, "dim", None)) for step in conversion.operations]
            key, matched = conversion.reverse_transform().rename_source_key(f"{name}.{projection}")
            if matched and steps == wanted and len(conversion.source_patterns) == len(parts) and ".*." in key:
                stem = key.rpartition(".*.")[0]
                leaves = [pattern.rpartition(".*.")[2] for pattern in conversion.source_patterns]
                count = len(getattr(experts, projection))
                keys[projection] = [f"{stem}.{number}.{leaf}" for number in range(count) for leaf in leaves]
    return keys if len(keys) == 2 and not experts.is_transposed else None
