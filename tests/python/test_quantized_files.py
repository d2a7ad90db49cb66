"""Quantised checkpoints, against the tools that make them."""

import copy
import json

import halftile as ht
import models
import numpy as np
import pytest
import quantizers
import safetensors.torch
import torch
import transformers
from halftile.torch import Activations, QuantizedLinear, from_pretrained, quantize
from quantizers import arguments, group
from test_pretrained import run, run_oracle
from test_process import run_python

UP = "model.layers.0.mlp.up_proj"
#: By compressed-tensors' description, what `quantize` or a layer calls the activations.
SCHEMES = {
    "int4": ([group(arguments("int4", "group"))], None),
    "int4-zero-points": ([group(arguments("int4", "group", symmetric=False))], None),
    "int8-zero-points": ([group(arguments("int8", "channel", symmetric=False))], None),
    "int8-tensor": ([group(arguments("int8", "tensor", symmetric=False))], None),
    "fp8": ([group(arguments("fp8", "channel"))], None),
    "int8-dynamic": ([group(arguments("int8", "channel"), arguments("int8", "token", dynamic=True))], ("int8", "row")),
    "int8-dynamic-zero-points": (
        [group(arguments("int8", "channel"), arguments("int8", "token", dynamic=True, symmetric=False))],
        ("int8", "row", False),
    ),
    "int8-static": (
        [group(arguments("int8", "tensor"), arguments("int8", "tensor", symmetric=False))],
        ("int8", "tensor", False, pytest.approx(5 / 255), -26),
    ),
    "fp8-dynamic": ([group(arguments("fp8", "channel"), arguments("fp8", "token", dynamic=True))], ("fp8", "row")),
    "fp8-static": (
        [group(arguments("fp8", "tensor"), arguments("fp8", "tensor"))],
        ("fp8", "tensor", True, pytest.approx(3 / 448)),
    ),
    "fp8-blocks": ([group(arguments("fp8", "block"), arguments("fp8", "group", dynamic=True))], ("fp8", 128)),
    "mixed": (
        [
            group(arguments("int4", "group")),
            group(arguments("fp8", "channel"), arguments("fp8", "token", dynamic=True), [r"re:.*\.(up|down)_proj$"]),
        ],
        ("fp8", "row"),
    ),
}
OLDER_FORMS = [
    *(f"marlin-{kind}-{strategy}" for kind in ("int4", "int8") for strategy in ("channel", "group")),
    *("bitmask-int8", "bitmask-fp8", "gptq-int4", "gptq-int8", "awq-int4"),
]


@pytest.fixture
def newest():
    return pytest.importorskip("compressed_tensors", minversion="0.21")


@pytest.fixture(scope="module")
def older_forms(tmp_path_factory):
    root = tmp_path_factory.mktemp("older")
    run_oracle("quantize", root)
    return root


def quantized_layers(model):
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}


def load_plainly(model_class, folder):
    """With transformers alone. Its first call turns the codes into values."""
    model, report = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model, models.logits(model)


def assert_values(folder, values):
    loaded = ht.load(folder, framework="torch")
    for name, want in values.items():
        assert torch.equal(loaded[name].to_dense(want.dtype), want), name
    return loaded


def assert_same_layers(got, want):
    assert quantized_layers(got).keys() == quantized_layers(want).keys()
    for name, layer in quantized_layers(want).items():
        assert got.get_submodule(name).activations == layer.activations
    torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_both_ways_with_compressed_tensors(newest, tmp_path, scheme):
    groups, activations = SCHEMES[scheme]
    pruned = scheme in ("int4-zero-points", "fp8-dynamic")
    source = quantizers.make_llama(pruned)
    values = quantizers.quantize(source, *groups)
    compressor = newest.ModelCompressor.from_pretrained_model(source)
    compressor.compress_model(source)
    source.save_pretrained(tmp_path / "theirs")
    compressor.update_config(tmp_path / "theirs")
    want = load_plainly(type(source), tmp_path / "theirs")[1]

    loaded = assert_values(tmp_path / "theirs", values)
    assert loaded[f"{UP}.weight"].sparse == pruned
    assert (f"{UP}.input_scale" in loaded) == scheme.endswith("static")
    run("decompress", tmp_path / "theirs", tmp_path / "dense")
    dense, weight_only = load_plainly(type(source), tmp_path / "dense")
    assert all(torch.equal(dense.get_parameter(name), value) for name, value in values.items())

    model = from_pretrained(tmp_path / "theirs")
    assert len(quantized_layers(model)) == len(values)
    assert model.get_submodule(UP).activations == (activations and Activations(*activations))
    # Inputs may round to other codes: by chance, or as compressed-tensors divides by 127.5 where we divide by 127.
    share = 2 if scheme == "int8-dynamic" else 0.25
    assert (models.logits(model) - want).norm() <= 1e-5 * want.norm() + share * (want - weight_only).norm()

    model.save_pretrained(tmp_path / "ours", max_shard_size="200KB")
    assert torch.equal(load_plainly(type(source), tmp_path / "ours")[1], want)
    assert_same_layers(from_pretrained(tmp_path / "ours"), model)


@pytest.mark.parametrize("form", OLDER_FORMS)
def test_it_reads_the_forms_of_other_writers(older_forms, device, form):
    if not (folder := older_forms / form).exists():
        pytest.skip(f"HALFTILE_TEST_ORACLE lacks the writer of {form}")
    values = torch.load(folder / "values.pt")
    assert assert_values(folder, values)[f"{UP}.weight"].sparse == form.startswith(("marlin", "bitmask"))
    model = from_pretrained(folder, dtype=torch.float16, device=device)
    assert len(quantized_layers(model)) == len(values)
    assert all(torch.equal(model.get_parameter(name).to_dense().cpu(), want.half()) for name, want in values.items())
    assert (model.get_submodule(UP).activations is not None) == form.startswith("bitmask")


@pytest.mark.parametrize("blocks", [None, [128, 128]])
def test_fp8_has_the_values_that_transformers_gives_it(tmp_path, blocks):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    model, values = quantizers.make_llama(), {}
    state = model.state_dict()
    for name, layer in quantizers.linear_layers(model).items():
        rows, cols = layer.weight.shape
        codes = state[f"{name}.weight"] = (layer.weight.data * 1000).to(torch.float8_e4m3fn)
        scales = state[f"{name}.weight_scale_inv"] = torch.rand((-(-rows // 128), cols // 128) if blocks else (1, 1))
        values[f"{name}.weight"] = Fp8Dequantize(None)._dequantize_one(codes, scales)
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": blocks}
    model.save_pretrained(tmp_path, state_dict=state)
    assert_values(tmp_path, values)
    assert from_pretrained(tmp_path).get_submodule(UP).activations == Activations("fp8", 128 if blocks else "row")


@pytest.mark.parametrize(
    ("name", "weights"), [("llama", "int4"), ("bert", "int8"), ("bloom", "int4"), ("t5", "fp8"), ("falcon", "fp8")]
)
def test_a_quantised_model_is_saved_for_both_loaders(newest, device, tmp_path, name, weights):
    model = models.make(name)
    swapped = quantize(model, weights).swapped
    want = models.logits(model)
    twin = copy.deepcopy(model).to(device)
    config = twin.config
    twin.save_pretrained(tmp_path)
    assert twin.config is config and not hasattr(config, "quantization_config")
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert sum(key.endswith(".weight_scale") for key in stored) == len(swapped) > 0
    assert_same_layers(from_pretrained(tmp_path), model)
    torch.testing.assert_close(load_plainly(type(model), tmp_path)[1], want, rtol=0, atol=1e-5 * want.abs().max())


@pytest.mark.parametrize("weights", ["int4", "int8"])
@pytest.mark.parametrize("name", ["t5", "mt5", "falcon", "bigcode", "mamba", "modernbert"])
def test_a_model_whose_initialisation_names_its_weights_is_saved_for_both_loaders(
    newest, recwarn, tmp_path, name, weights
):
    model = models.make(name)
    swapped = quantize(model, weights).swapped
    model.save_pretrained(tmp_path)
    assert any("a byte for each weight" in str(warning.message) for warning in recwarn) == (weights == "int4")
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert sum(key.endswith(".weight_scale") for key in stored) == len(swapped) > 0
    if name == "bigcode":  # It names only c_proj.
        assert sum(key.endswith(".weight_packed") for key in stored) == len(swapped) // 2
    assert_same_layers(from_pretrained(tmp_path), model)
    want = models.logits(model)
    torch.testing.assert_close(load_plainly(type(model), tmp_path)[1], want, rtol=0, atol=1e-5 * want.abs().max())
    other = models.make(name)
    quantize(other, weights)
    other.load_state_dict(stored, strict=False)
    assert all(torch.equal(other.get_submodule(key).weight, model.get_submodule(key).weight) for key in swapped)


@pytest.mark.parametrize(("weights", "granularity"), [("int4", 32), ("int8", "tensor")])
def test_zero_points_are_saved_beside_unpacked_codes(newest, tmp_path, weights, granularity):
    model = models.make("falcon")
    mlp = model.transformer.h[0].mlp
    options = {"weights": weights, "granularity": granularity, "symmetric": False}
    mlp.dense_4h_to_h = QuantizedLinear.from_dense(mlp.dense_4h_to_h, **options)
    model.save_pretrained(tmp_path)
    assert_same_layers(from_pretrained(tmp_path), model)
    torch.testing.assert_close(load_plainly(type(model), tmp_path)[1], models.logits(model))


@pytest.mark.parametrize("weights", ["int4", "fp8"])
def test_plain_transformers_generates_with_a_saved_encoder_decoder(newest, tmp_path, weights):
    model = models.make("t5")
    quantize(model, weights)
    model.save_pretrained(tmp_path)
    options = {"max_new_tokens": 2, "decoder_start_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    got, want = (each.generate(models.TOKENS, **options) for each in (type(model).from_pretrained(tmp_path), model))
    torch.testing.assert_close(got.logits, want.logits)


def test_a_model_that_a_new_process_unpickles_is_saved_as_codes(tmp_path):
    model = models.make("llama")
    quantize(model, "int4")
    torch.save(model, tmp_path / "model.pt")
    pickle, folder = str(tmp_path / "model.pt"), str(tmp_path / "saved")
    run_python(f"import torch; torch.load({pickle!r}, weights_only=False).save_pretrained({folder!r})")
    assert_same_layers(from_pretrained(folder), model)


def test_layers_that_transformers_renames_keep_their_formats(newest, tmp_path):
    config = transformers.ViTConfig(**models.SIZES, intermediate_size=64, image_size=8, patch_size=4)
    model, pixels = transformers.ViTForImageClassification(config).eval(), torch.rand(1, 3, 8, 8)
    model.save_pretrained(tmp_path / "dense")
    first = quantize(model, "fp8", exclude="*.0.*").swapped
    rest = quantize(model, "int4", exclude=first[0].replace(".1.", ".0.")).swapped
    model.save_pretrained(tmp_path / "quantised")
    assert ht.load(tmp_path / "quantised").keys() == ht.load(tmp_path / "dense").keys()
    loaded = from_pretrained(tmp_path / "quantised")
    assert len(quantized_layers(loaded)) == len(first + rest)
    assert_same_layers(loaded, model)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path / "quantised")(pixels).logits, model(pixels).logits)


def test_a_part_with_short_last_groups_is_saved_for_both_loaders(newest, tmp_path):
    model = quantizers.make_llama()
    twin = type(model)(model.config)
    quantize(model.model.layers[0].mlp, "int4", granularity=160)
    model.save_pretrained(tmp_path / "part")
    twin.save_pretrained(tmp_path / "twin")
    assert "quantization_config" not in json.loads((tmp_path / "twin/config.json").read_text())
    assert_same_layers(from_pretrained(tmp_path / "part"), model)
    torch.testing.assert_close(load_plainly(type(model), tmp_path / "part")[1], models.logits(model))


def test_what_transformers_could_not_reload_is_saved_dequantised(tmp_path):
    model = models.make("gpt2")
    quantize(model, "int8")
    with pytest.warns(UserWarning, match="(?s)dequantised.*Conv1D"):
        model.save_pretrained(tmp_path)
    torch.testing.assert_close(load_plainly(type(model), tmp_path)[1], models.logits(model))


def test_the_trainer_saves_codes_too(tmp_path):
    model = models.make("llama")
    quantize(model, "int8", activations=Activations("int8", scale=0.1, zero_point=3))
    settings = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[])
    transformers.Trainer(model, settings).save_model()
    assert_same_layers(from_pretrained(tmp_path), model)


def test_a_quantised_weight_without_a_layer_runs_dense(tmp_path):
    model = models.make("mixtral")
    model.save_pretrained(tmp_path / "dense")
    tensors = ht.load(tmp_path / "dense", framework="torch")
    chosen = [name for name in tensors if "experts" in name or "embed" in name or "q_proj" in name]
    tensors |= {name: ht.prepack(ht.quantize(tensors[name], "int8")) for name in chosen}
    model.config.save_pretrained(tmp_path / "quantised")
    ht.save(tensors, tmp_path / "quantised/model.halftile")
    run("decompress", tmp_path / "quantised", tmp_path / "values")
    with pytest.warns(UserWarning, match="(?s)quantised weights that run dense.*embed_tokens"):
        loaded = from_pretrained(tmp_path / "quantised")
    assert len(quantized_layers(loaded)) == 2
    assert isinstance(loaded.model.layers[1].mlp.experts, ht.torch.CompressedExperts)
    torch.testing.assert_close(models.logits(loaded), load_plainly(type(model), tmp_path / "values")[1])


def test_gptq_of_a_conv1d_lies_as_any_other(tmp_path):
    model = models.make("gpt2")
    state = model.state_dict()
    for name, layer in model.named_modules():
        if isinstance(layer, transformers.Conv1D):
            inputs, outputs = state.pop(f"{name}.weight").shape
            fields = torch.randint(256, (inputs // 4, outputs, 4), dtype=torch.uint8)
            state[f"{name}.qweight"] = fields.view(torch.int32)[..., 0]
            state[f"{name}.qzeros"] = torch.full((1, outputs // 4), 0x7F7F7F7F, dtype=torch.int32)
            state[f"{name}.scales"] = torch.full((1, outputs), 2.0**-10)
            layer.weight.data = (fields.transpose(1, 2).reshape(inputs, outputs) - 128.0) * 2.0**-10
    model.config.quantization_config = {"quant_method": "gptq", "bits": 8, "group_size": -1, "sym": True}
    model.save_pretrained(tmp_path, state_dict=state)
    loaded = from_pretrained(tmp_path)
    assert len(quantized_layers(loaded)) == 8
    torch.testing.assert_close(models.logits(loaded), models.logits(model))


@pytest.mark.parametrize(
    ("dtype", "granularity", "symmetric"), [("int4", 32, False), ("int8", "row", True), ("fp8", (128, 128), True)]
)
def test_save_and_load_keep_the_codes(device, tmp_path, dtype, granularity, symmetric):
    dense = torch.randn(130, 200, device=device)
    weights = {
        name: ht.prepack(ht.quantize(values, dtype, granularity=granularity, symmetric=symmetric))
        for name, values in {"a.weight": dense, "pruned": ht.prune(dense)}.items()
    }
    ht.save(weights | {"b.weight_scale": dense}, tmp_path / "file")
    loaded = ht.load(tmp_path / "file", framework="torch", device=device)
    assert torch.equal(loaded.pop("b.weight_scale"), dense) and loaded.keys() == weights.keys()
    for name, weight in weights.items():
        assert repr(loaded[name]) == repr(weight)
        assert torch.equal(loaded[name].to_dense(), weight.to_dense())


def test_the_lowest_code_of_a_sparse_weight_is_kept(tmp_path):
    codes = np.array([[-128, 0, 0, 127]], np.int8)
    ht.save({"w": ht.prepack(ht.Quantized(codes, np.ones(1, np.float32), dtype="int8"), True)}, tmp_path / "file")
    weight = ht.load(tmp_path / "file")["w"]
    assert weight.sparse and np.array_equal(weight.unpack().codes, codes)
