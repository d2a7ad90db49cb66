"""Quantises a tiny Llama with compressed-tensors itself. It works with both releases that the tests use."""

import torch
import transformers


def make_llama(pruned=False, dtype=torch.float32):
    """Its layers have two and three groups of 128, and as few as 64 outputs."""
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=96, num_hidden_layers=1, **sizes))
    for layer in linear_layers(model).values():
        kept = torch.rand(layer.weight.numel() // 4, 4).argsort() < (2 if pruned else 4)
        layer.weight.data *= kept.view_as(layer.weight) * (0.5 + torch.rand(layer.out_features, 1))
    return model.to(dtype).eval()


def linear_layers(model):
    return {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}


def arguments(kind, strategy, **more):
    return {"num_bits": 4 if kind == "int4" else 8, "type": "float" if kind == "fp8" else "int"} | {
        "strategy": strategy,
        **({"group_size": 128} if strategy == "group" else {}),
        **({"block_structure": [128, 128]} if strategy == "block" else {}),
        **more,
    }


def group(weights, inputs=None, targets=("Linear",)):
    return {"targets": list(targets), "weights": weights, "input_activations": inputs}


def ranges(weight, described):
    """The least and the greatest value for each scale."""
    rows, cols = {"tensor": weight.shape, "channel": (1, weight.shape[1]), "group": (1, 128), "block": (128, 128)}[
        described.strategy
    ]
    pool = torch.nn.MaxPool2d((rows, cols), ceil_mode=True)
    padded = torch.nn.functional.pad(weight.float(), (0, 0, 0, -len(weight) % rows))[None]
    return -pool(-padded)[0].to(weight.dtype), pool(padded)[0].to(weight.dtype)


@torch.no_grad()
def quantize(model, *groups):
    """Gives the layers their schemes and scales, and returns their values as compressed-tensors computes them."""
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    def calibrate(layer, side, described, low, high):
        for name, value in zip(("scale", "zero_point"), calculate_qparams(low, high, described), strict=True):
            held = getattr(layer, f"{side}_{name}")
            held.data = value.reshape(held.shape).to(held.dtype)

    named = {f"group_{number}": members for number, members in enumerate(groups)}
    apply_quantization_config(model, QuantizationConfig(config_groups=named, ignore=["lm_head"]))
    values = {}
    for name, layer in linear_layers(model).items():
        weights, inputs = layer.quantization_scheme.weights, layer.quantization_scheme.input_activations
        calibrate(layer, "weight", weights, *ranges(layer.weight, weights))
        if inputs and not inputs.dynamic:
            calibrate(layer, "input", inputs, *torch.tensor([-2.0, 3.0]))
        values[f"{name}.weight"] = fake_quantize(layer.weight, layer.weight_scale, layer.weight_zero_point, weights)
    return values
