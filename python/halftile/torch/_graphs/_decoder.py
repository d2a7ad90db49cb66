"""The forward pass of a model, from its own linear layers and the fused kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import _families
from ._attention import attend
from ._cache import CacheTable, hold
from ._experts import run_experts
from ._kernels import Norm, Rows, add_and_normalize, apply_gate, encode, rotate
from ._projections import project, project_gated, shared_codes

Rotation = tuple[Tensor, Tensor]
#: Of a block's index, its attention module, the projections q, k and v, and the cosines and sines.
Attention = Callable[[int, Any, list[Tensor], Rotation], Tensor]


class Decoder:
    """A view of a model for one call of `generate`. It copies nothing, and changes nothing."""

    def __init__(self, model: Any) -> None:
        self._family = _families.FAMILIES[type(model).__name__]
        self._text, self._head = _families.text_model(model), model.lm_head
        self._config = self._text.config
        self._blocks = self._text.layers
        self._windows = _families.windows(model)
        self._is_whole_model = self._text is model.model
        # Under SDPA, transformers leaves this cap out.
        self._caps_scores = self._family.caps_scores and self._config._attn_implementation != "sdpa"
        self._logit_cap = self._config.final_logit_softcapping if self._family.caps_logits else None

    def can_prefill(self, length: int) -> bool:
        """Whether a prompt without padding needs only plain causal attention."""
        fits = all(window is None or length <= window for window in self._windows)
        return fits and self._is_whole_model and not self._caps_scores

    def prefill(self, tokens: Tensor, positions: Tensor, cache: Any) -> Tensor:
        """Fills an empty cache of transformers, and gives the last token's logits."""

        def attention(index: int, module: Any, projections: list[Tensor], rotation: Rotation) -> Tensor:
            q, k, v = projections
            q, k = (
                rotate(q, *rotation, self._norm(module, "q_norm")),
                rotate(k, *rotation, self._norm(module, "k_norm")),
            )
            q, k, v = (x.view(*tokens.shape, -1, module.head_dim).transpose(1, 2) for x in (q, k, v))
            cache.update(k[:, :, :0], v[:, :, :0], index)  # This only sets the layer up, as it would copy them.
            hold(cache.layers[index], k, v, tokens.shape[1])
            mixed = nn.functional.scaled_dot_product_attention(
                q, *_for_sdpa(k, v, q.shape[1]), is_causal=True, scale=module.scaling, enable_gqa=True
            )
            return mixed.transpose(1, 2).reshape(tokens.numel(), -1)

        return self._logits(tokens, positions.expand_as(tokens), attention)

    def decode(self, tokens: Tensor, positions: Tensor, table: CacheTable) -> Tensor:
        """The logits after one more token for each sequence. The host reads nothing, so a graph can capture this."""

        def attention(index: int, module: Any, projections: list[Tensor], rotation: Rotation) -> Tensor:
            norms = self._norm(module, "q_norm"), self._norm(module, "k_norm")
            cap = module.attn_logit_softcapping if self._caps_scores else None
            return attend(projections, rotation, norms, table, index, module.scaling, self._windows[index], cap)

        return self._logits(tokens, positions, attention)

    def _logits(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        stream = self._text.embed_tokens(tokens.reshape(-1))
        rotations = self._rotations(stream, positions)
        branch = branch_norm = None  # Each branch joins the residual stream in the kernel of the next norm.
        for index, block in enumerate(self._blocks):
            module, mlp = block.self_attn, block.mlp
            layers, norm = (module.q_proj, module.k_proj, module.v_proj), self._norm(block, "input_layernorm")
            projections = project(add_and_normalize(stream, branch, branch_norm, norm, shared_codes(*layers)), *layers)
            mixed = attention(index, module, projections, rotations[index])
            (branch,) = project(encode(mixed, shared_codes(module.o_proj)), module.o_proj)
            norm, branch_norm = self._norm(block, "post_attention_layernorm"), None
            if (before_mlp := self._norm(block, "pre_feedforward_layernorm")) is not None:
                norm, branch_norm = before_mlp, norm
            if "experts" in mlp._modules:
                branch = _mixture(mlp, add_and_normalize(stream, branch, branch_norm, norm))
            else:
                codes = shared_codes(mlp.gate_proj, mlp.up_proj)
                branch = _feed_forward(mlp, add_and_normalize(stream, branch, branch_norm, norm, codes))
            branch_norm = self._norm(block, "post_feedforward_layernorm")
        x: Any = add_and_normalize(stream, branch, branch_norm, self._norm(self._text, "norm"))
        logits: Tensor = self._head(x.view(*tokens.shape, -1)[:, -1])
        return logits if self._logit_cap is None else torch.tanh(logits / self._logit_cap) * self._logit_cap

    def _rotations(self, like: Tensor, positions: Tensor) -> list[Rotation]:
        """Those of each block."""

        def compute(*layer_type: str) -> Rotation:
            cos, sin = self._text.rotary_emb(like, positions, *layer_type)
            return cos.contiguous(), sin.contiguous()

        if not self._family.rotates_by_type:
            return [compute()] * len(self._blocks)
        by_type = {kind: compute(kind) for kind in set(self._config.layer_types)}
        return [by_type[kind] for kind in self._config.layer_types]

    def _norm(self, parent: Any, name: str) -> Any:
        """A `Norm`, or None if the parent has none of this name."""
        module, offset = parent._modules.get(name), self._family.norm_offset
        return module and Norm(module.weight, module.eps if offset else module.variance_epsilon, offset)


def _for_sdpa(k: Tensor, v: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """In float32, only the kernel that stores every score would share a key head between query heads."""
    if k.dtype != torch.float32:
        return k, v
    return k.repeat_interleave(heads // k.shape[1], 1), v.repeat_interleave(heads // k.shape[1], 1)


def _feed_forward(mlp: Any, x: Rows) -> Tensor:
    codes = shared_codes(mlp.down_proj)
    if (fused := project_gated(x, mlp.gate_proj, mlp.up_proj, mlp.act_fn)) is not None:
        return project(encode(fused, codes), mlp.down_proj)[0]
    gate, up = project(x, mlp.gate_proj, mlp.up_proj)
    hidden = apply_gate(gate, up, _families.activation_of(mlp), codes)
    return project(hidden, mlp.down_proj)[0]


def _mixture(block: Any, x: Any) -> Tensor:
    _, shares, choices = block.gate(x)
    y = run_experts(block.experts, x, choices, shares)
    if "shared_expert" in block._modules:
        y = y + torch.sigmoid(block.shared_expert_gate(x)) * _feed_forward(block.shared_expert, x)
    return y
