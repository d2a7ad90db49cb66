"""Runs the writers that need a Python path of their own.

`oracle.py pack IN OUT` packs a Llama model with compressed-tensors 0.14, the last release that has the 2:4 forms.
`oracle.py quantize OUT` writes a folder for each quantised form, with its maker's own values in `values.pt`.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

import compressed_tensors
import quantizers
import torch
from compressed_tensors import ModelCompressor, Sparse24BitMaskConfig
from quantizers import arguments, group
from transformers import LlamaForCausalLM

BITMASK = Sparse24BitMaskConfig(targets=["Linear"], ignore=["lm_head"], global_sparsity=0.5)


def save_compressed(model, compressor, target):
    model.save_pretrained(target, state_dict=compressor.compress(model), max_shard_size="10KB")
    compressor.update_config(target)


def write_two_of_four(target, form, weights, inputs=None):
    model = quantizers.make_llama(pruned=True, dtype=torch.float16)
    values = quantizers.quantize(model, group(weights, inputs))
    if form != "marlin-24":
        # The bitmask's writer loses the code -128.
        for name, layer in quantizers.linear_layers(model).items():
            layer.weight.data = values[f"{name}.weight"] = values[f"{name}.weight"].where(
                (form == "float-quantized") | (layer.weight > -127.25 * layer.weight_scale), 0
            )
    compressor = ModelCompressor.from_pretrained_model(model, None if form == "marlin-24" else BITMASK, form)
    save_compressed(model, compressor, target)
    torch.save(values, target / "values.pt")


def import_alone(name):
    """Without running the packages around it, which import every model of some older transformers."""
    path = name.split(".")
    for depth in range(1, len(path)):
        spec = importlib.util.find_spec(".".join(path[:depth]))
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(name)


def pack_gptq(layer, bits, scales, zeros):
    linear = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda_old").QuantLinear
    packed = linear(bits, 128, layer.in_features, layer.out_features, False, weight_dtype=torch.float32)
    packed.pack(layer, scales, zeros, None)
    return packed, packed(torch.eye(layer.in_features)).t()


def pack_awq(layer, bits, scales, zeros):
    gemm = import_alone("awq.modules.linear.gemm")
    packed = gemm.WQLinear_GEMM.from_linear(layer, bits, 128, scales=scales.t().contiguous(), zeros=zeros.t())
    return packed, gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, bits, 128).t()


def write_grouped(target, pack, config):
    """The makers' packers take weights that are on the grid already."""
    model, values, top = quantizers.make_llama(), {}, 2 ** config["bits"]
    for name, layer in quantizers.linear_layers(model).items():
        blocks = layer.out_features, layer.in_features // 128
        scales = torch.randint(1, 8, blocks) / (64 * top)
        zeros = torch.randint(1, top, blocks).float()
        zeros[7::8] = 0  # In any but a word's last field, AutoGPTQ's writer would spoil the next ones with it.
        codes = torch.randint(top, layer.weight.shape)
        layer.weight.data = (codes - zeros.repeat_interleave(128, 1)) * scales.repeat_interleave(128, 1)
        packed, values[f"{name}.weight"] = pack(layer, config["bits"], scales, zeros)
        assert torch.equal(values[f"{name}.weight"].float(), layer.weight)
        model.set_submodule(name, packed)
    model.config.quantization_config = config | {"group_size": 128}
    model.save_pretrained(target)
    torch.save(values, target / "values.pt")


@torch.no_grad()
def quantize(root):
    torch.manual_seed(0)
    for kind in ("int4", "int8"):
        for strategy in ("channel", "group"):
            write_two_of_four(root / f"marlin-{kind}-{strategy}", "marlin-24", arguments(kind, strategy))
    for kind, form in (("int8", "int-quantized"), ("fp8", "float-quantized")):
        inputs = arguments(kind, "token", dynamic=True)
        write_two_of_four(root / f"bitmask-{kind}", form, arguments(kind, "channel"), inputs)
    if importlib.util.find_spec("auto_gptq"):
        for bits in (4, 8):
            write_grouped(root / f"gptq-int{bits}", pack_gptq, {"quant_method": "gptq", "bits": bits, "sym": False})
    if importlib.util.find_spec("awq"):
        write_grouped(root / "awq-int4", pack_awq, {"quant_method": "awq", "bits": 4, "version": "gemm"})


assert compressed_tensors.__version__ == "0.14.0.1"
if sys.argv[1] == "pack":
    save_compressed(LlamaForCausalLM.from_pretrained(sys.argv[2]), ModelCompressor(BITMASK), sys.argv[3])
else:
    quantize(Path(sys.argv[2]))
