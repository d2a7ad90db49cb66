"""What becomes of a quantised model's folder when it is loaded in place, saved over, or parted from its config."""

import json
import warnings

import halftile as ht
import models
import pytest
import quantizers
import torch
import transformers
from halftile.torch import Activations, QuantizedLinear, from_pretrained, quantize
from safetensors.torch import load_file, save_file
from test_command import error_of, in_an_empty_folder  # noqa: F401 (a fixture)
from test_process import run_python
from test_quantized_files import UP, assert_same_layers, load_plainly, newest, quantized_layers  # noqa: F401
from torch import nn

STATIC = Activations("int8", scale=0.1, zero_point=3)
FORMATS = {
    "int4": {"weights": "int4"},
    "int4-2:4": {"weights": "int4", "sparse": True},
    "int4-shorter-groups": {"weights": "int4", "granularity": 160},
    "int4-zero-points": {"weights": "int4", "symmetric": False},
    "int8-zero-points": {"weights": "int8", "granularity": "tensor", "symmetric": False},
    "int8-static": {"weights": "int8", "activations": STATIC},
    "fp8": {"weights": "fp8"},
    "fp8-blocks": {"weights": "fp8", "granularity": (128, 128), "activations": "fp8"},
}


def make(weights="int4", build=lambda: models.make("llama"), symmetric=True, **options):
    """With other random weights at each call."""
    model = build().bfloat16()
    if symmetric:
        quantize(model, weights, **options)
    else:
        layer = QuantizedLinear.from_dense(model.get_submodule(UP), weights=weights, symmetric=False, **options)
        model.set_submodule(UP, layer)
    return model


def stored(model, folder):
    model.save_pretrained(folder)
    return load_file(folder / "model.safetensors")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("way", ["whole", "assigned", "tensor by tensor"])
def test_load_state_dict_takes_what_was_saved(device, tmp_path, name, way):
    saved, model = (make(build=quantizers.make_llama, **FORMATS[name]) for _ in range(2))
    for layer in quantized_layers(model).values():
        layer.weight.copy_(torch.zeros_like(layer.to_dense()))
        for buffer in layer.buffers():
            buffer.fill_(1)
    state = stored(saved, tmp_path)
    model.to(device)
    if way == "tensor by tensor":
        for index in torch.randperm(len(state)):
            model.load_state_dict(dict([list(state.items())[index]]), strict=False)
    else:
        model.load_state_dict(state, assign=way == "assigned")
    assert repr(model) == repr(saved)
    assert_same_layers(model.cpu(), saved)
    assert torch.equal(models.logits(model), models.logits(saved))


@pytest.mark.parametrize(
    ("saved", "wanted", "cause"),
    [
        ({"weights": "int8"}, {}, "weight_packed must be"),
        ({"weights": "fp8"}, {}, "weight must be torch.int8"),
        ({}, {"weights": "fp8"}, "no place"),
        ({"weights": "fp8"}, {"weights": "int8"}, "weight must be torch.int8"),
        ({}, {"granularity": 32}, "weight_scale must be"),
        ({"symmetric": False}, {}, "weight_zero_point"),
        ({"weights": "int8", "activations": STATIC}, {"weights": "int8", "activations": "int8"}, "no input_scale"),
    ],
)
def test_codes_of_another_format_are_refused(tmp_path, saved, wanted, cause):
    state = {key: part for key, part in stored(make(**saved), tmp_path).items() if "mlp" in key}
    with pytest.raises(RuntimeError, match=f"{cause}.*from_pretrained"):
        make(**wanted).load_state_dict(state, strict=False)


def test_a_layer_that_lacks_a_part_refuses_to_run_or_be_saved(tmp_path):
    saved, model = make(), make()
    state = stored(saved, tmp_path)
    partial = {key: part for key, part in state.items() if key != f"{UP}.weight_scale"}
    assert model.load_state_dict(partial, strict=False).missing_keys == [f"{UP}.weight"]
    for use in (models.logits, nn.Module.state_dict):
        with pytest.raises(RuntimeError, match="but not its weight_scale"):
            use(model)
    model.load_state_dict(state)
    assert torch.equal(models.logits(model), models.logits(saved))


@pytest.mark.parametrize("name", ["int4", "int8-static", "fp8"])
def test_the_trainer_resumes_and_loads_its_best_model(tmp_path, name):
    data = [{"input_ids": tokens, "labels": tokens} for tokens in models.TOKENS]
    steps = {"max_steps": 2, "save_steps": 1, "eval_steps": 1, "eval_strategy": "steps"}
    settings = transformers.TrainingArguments(
        tmp_path, use_cpu=True, report_to=[], load_best_model_at_end=True, **steps
    )
    for checkpoint in (None, str(tmp_path / "checkpoint-1")):
        trainer = transformers.Trainer(make(**FORMATS[name]), settings, train_dataset=data, eval_dataset=data)
        trainer.train(resume_from_checkpoint=checkpoint)
        assert_same_layers(trainer.model, from_pretrained(trainer.state.best_model_checkpoint))
        assert torch.equal(
            trainer.model.get_submodule(UP).weight, from_pretrained(tmp_path / "checkpoint-1").get_submodule(UP).weight
        )


@pytest.mark.usefixtures("newest")
def test_a_config_saved_alone_keeps_the_description_of_the_codes(tmp_path):
    model = make("fp8").float()
    model.save_pretrained(tmp_path)
    description = config_of(tmp_path)["quantization_config"]
    model.config.note = "new"
    model.config.save_pretrained(tmp_path)
    assert config_of(tmp_path)["note"] == "new"
    assert config_of(tmp_path)["architectures"] == ["LlamaForCausalLM"]
    run_python(
        f"import halftile.torch as t; t.from_pretrained({str(tmp_path)!r}).config.save_pretrained({str(tmp_path)!r})"
    )
    assert config_of(tmp_path)["quantization_config"] == description
    torch.testing.assert_close(load_plainly(type(model), tmp_path)[1], models.logits(model))

    dense = type(model)(model.config).eval()
    dense.save_pretrained(tmp_path)
    model.config.save_pretrained(tmp_path)
    assert "quantization_config" not in config_of(tmp_path)
    assert torch.equal(load_plainly(type(model), tmp_path)[1], models.logits(dense))


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [(None, "int4", "dense"), ("fp8", None, "quantised"), ("fp8", "int4", "quantised in another way")],
)
def test_a_save_that_would_spoil_other_weights_writes_nothing(tmp_path, first, second, kind):
    old, new = (make(weights) if weights else models.make("llama") for weights in (first, second))
    sharded = {"max_shard_size": "8KB"}
    for number, (old_options, new_options, message) in enumerate(
        [
            ({}, {"variant": "q"}, f"model.safetensors, which is {kind}: save to another folder"),
            (sharded, {"variant": "q"}, f"which is {kind}:"),
            ({"variant": "q"}, {}, f"model.q.safetensors, which is {kind}:"),
            ({}, sharded, "model.safetensors would stay beside the new shards"),
        ]
    ):
        old.save_pretrained(folder := tmp_path / str(number), **old_options)
        before = contents(folder)
        with pytest.raises(ValueError, match=message):
            new.save_pretrained(folder, **new_options)
        assert contents(folder) == before


def test_a_save_may_replace_weights_or_join_those_of_its_format(tmp_path):
    models.make("llama").save_pretrained(tmp_path, max_shard_size="8KB")
    make("fp8").save_pretrained(tmp_path, max_shard_size="8KB")
    make("int8").save_pretrained(tmp_path)
    first, second = make(), make()
    first.save_pretrained(tmp_path)
    second.save_pretrained(tmp_path, variant="second", max_shard_size="8KB")
    assert_same_layers(from_pretrained(tmp_path), first)
    assert_same_layers(from_pretrained(tmp_path, variant="second"), second)


@pytest.mark.parametrize("weights", ["int4", "fp8"])
def test_codes_without_their_config_are_no_model(tmp_path, weights):
    state, config = stored(make(weights), tmp_path / "m"), config_of(tmp_path / "m")
    for command in ("inspect {}", "decompress {} out", "compress {} out --prune", "bench {}"):
        assert "name the model's folder" in error_of(command.format("m/model.safetensors"))
    del config["quantization_config"]
    (tmp_path / "m/config.json").write_text(json.dumps(config))
    assert "quantization_config" in error_of("decompress m out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(ValueError, match="quantization_config"):
        from_pretrained("m")
    with pytest.warns(UserWarning, match="name the model's folder"):
        assert ht.load("m/model.safetensors", framework="torch").keys() == state.keys()


def test_missing_codes_are_named(tmp_path):
    state = stored(make(), tmp_path)
    save_file({key: part.clone() for key, part in state.items() if key != f"{UP}.weight_packed"}, "model.safetensors")
    with pytest.raises(ValueError, match=f'lacks its codes, "{UP}.weight_packed"'):
        from_pretrained(tmp_path)


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize("weights", ["int4", "fp8"])
def test_layers_that_transformers_loaded_quantised_point_to_from_pretrained(tmp_path, weights):
    make(weights).save_pretrained(tmp_path)
    report = quantize(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), "int8")
    assert "halftile.torch.from_pretrained" in report.skipped[UP]


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize(
    ("options", "is_refused"),
    [({"granularity": 32}, True), ({}, False), ({"weights": "fp8", "granularity": (128, 128)}, False)],
)
def test_it_warns_if_transformers_will_refuse_short_groups(tmp_path, options, is_refused):
    config = transformers.LlamaConfig(**models.SIZES | {"hidden_size": 72}, intermediate_size=200)
    model = make(build=lambda: transformers.LlamaForCausalLM(config), **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.save_pretrained(tmp_path)
    assert any("groups of 32 do not divide 72 inputs" in str(warning.message) for warning in caught) == is_refused
    assert_same_layers(from_pretrained(tmp_path), model)
    if is_refused:
        with pytest.raises(ValueError, match="divi"):
            load_plainly(type(model), tmp_path)
    else:
        load_plainly(type(model), tmp_path)
