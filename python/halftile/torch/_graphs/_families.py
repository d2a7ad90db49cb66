"""The models that the fused decoder can compute, and how they differ."""

from typing import Any, NamedTuple

from .._gate import name_activation


class Family(NamedTuple):
    windows: str | None = None
    """Which layers have the config's `sliding_window`: "all", or those that its `layer_types` has "marked"."""
    norm_offset: float = 0.0
    caps_scores: bool = False
    """Whether its attention applies `attn_logit_softcapping`."""
    caps_logits: bool = False
    """Whether it applies `final_logit_softcapping`."""
    rotates_by_type: bool = False
    """Whether each type of layer has its own rotary embedding."""


FAMILIES = {
    "LlamaForCausalLM": Family(),
    "MistralForCausalLM": Family("all"),
    "MixtralForCausalLM": Family("all"),
    "Qwen2ForCausalLM": Family("marked"),
    "Qwen2MoeForCausalLM": Family("marked"),
    "Qwen3ForCausalLM": Family("marked"),
    "Qwen3MoeForCausalLM": Family("all"),
    "GemmaForCausalLM": Family(None, 1.0),
    "Gemma2ForCausalLM": Family("marked", 1.0, caps_scores=True, caps_logits=True),
    "Gemma3ForCausalLM": Family("marked", 1.0, caps_logits=True, rotates_by_type=True),
    "Gemma3ForConditionalGeneration": Family("marked", 1.0, rotates_by_type=True),
}


def activation_of(mlp: Any) -> Any:
    """As the kernels call it, or None if they lack it."""
    return name_activation(mlp._modules["act_fn"])


def text_model(model: Any) -> Any:
    """The part with the embedding and the blocks."""
    return getattr(model.model, "language_model", model.model)


def windows(model: Any) -> list[int | None]:
    """The sliding window of each block."""
    config, rule = text_model(model).config, FAMILIES[type(model).__name__].windows
    window = config.sliding_window if rule else None
    if rule == "marked":
        return [window if kind == "sliding_attention" else None for kind in config.layer_types]
    return [window] * int(config.num_hidden_layers)
