"""A quantised folder, opened by another class than the one that saved it."""

import copy
import json

import models
import pytest
import torch
import transformers as hf
from halftile.torch import densify, from_pretrained, quantize
from test_quantized_files import assert_same_layers, newest, quantized_layers  # noqa: F401 (a fixture)
from torch import nn

pytestmark = [pytest.mark.usefixtures("newest"), pytest.mark.filterwarnings("ignore:these int4 layers")]

TOWER = models.SIZES | {"intermediate_size": 64}
VISION = TOWER | {"image_size": 8, "patch_size": 4}
PIXELS = torch.linspace(-1, 1, 192).reshape(1, 3, 8, 8)


def clip():
    return hf.CLIPModel(hf.CLIPConfig(text_config=TOWER, vision_config=VISION))


def llava():
    towers = {"text_config": hf.LlamaConfig(**TOWER), "vision_config": hf.CLIPVisionConfig(**VISION)}
    return hf.LlavaForConditionalGeneration(hf.LlavaConfig(**towers))


def base(name):
    return lambda: models.make(name).base_model


CASES = {
    "classifier as base": (lambda: hf.BertForSequenceClassification(hf.BertConfig(**TOWER)), hf.AutoModel),
    "new pooler": (models.MODELS["bert"], hf.AutoModel),
    "new head": (models.MODELS["bert"], hf.AutoModelForSequenceClassification),
    "llama as base": (models.MODELS["llama"], hf.AutoModel),
    "falcon as base": (models.MODELS["falcon"], hf.AutoModel),
    "mixtral as base": (models.MODELS["mixtral"], hf.AutoModel),
    "base with a head": (base("llama"), hf.AutoModelForCausalLM),
    "base under another prefix": (base("llama"), hf.AutoModelForQuestionAnswering),
    "encoder alone": (models.MODELS["t5"], hf.T5EncoderModel),
    "text tower": (clip, hf.CLIPTextModel),
    "vision tower": (clip, hf.CLIPVisionModelWithProjection),
    "renamed submodels as base": (llava, hf.AutoModel),
}


@pytest.mark.parametrize("formats", [["int4"], ["fp8", "int4"]], ids="+".join)
@pytest.mark.parametrize("case", CASES)
def test_another_class_gets_the_same_values(tmp_path, case, formats):
    build, other = CASES[case]
    model = build().bfloat16().eval()
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and ".0." in name]
    for weights, exclude in zip(formats, (names[:3], names[:1]), strict=False):
        assert quantize(model, weights, exclude=exclude).swapped
    model.save_pretrained(tmp_path / "codes")
    assert_same_layers(from_pretrained(tmp_path / "codes"), model)
    densify(dense := copy.deepcopy(model))
    dense.save_pretrained(tmp_path / "values")

    want, missing = other.from_pretrained(tmp_path / "values", output_loading_info=True)
    got, report = other.from_pretrained(tmp_path / "codes", output_loading_info=True)
    assert report["missing_keys"] == missing["missing_keys"]
    with torch.no_grad():
        got(PIXELS if got.main_input_name == "pixel_values" else models.TOKENS)  # Turns the codes into values.
    for name, value in want.named_parameters():
        if name in missing["missing_keys"]:
            assert got.get_parameter(name).dtype == value.dtype and got.get_parameter(name).abs().max() <= 1
        else:
            torch.testing.assert_close(got.get_parameter(name), value, rtol=0, atol=0, msg=name)


def test_halftile_opens_mixed_formats_under_another_class(tmp_path):
    model = models.make("llama")
    quantize(model, "fp8", exclude="*.mlp.*")
    quantize(model, "int4", exclude="*.0.mlp.up_proj")
    model.save_pretrained(tmp_path)
    config = hf.AutoConfig.from_pretrained(tmp_path, architectures=["LlamaModel"])
    assert_same_layers(from_pretrained(tmp_path, config=config), model.model)


def test_targets_tell_apart_layers_whose_names_differ_only_by_the_prefix(tmp_path):
    from compressed_tensors.utils import match_named_modules

    model = hf.LlamaForCausalLM(hf.LlamaConfig(**TOWER | {"num_hidden_layers": 12}))
    model.layers = copy.deepcopy(model.model.layers)
    quantize(model.model, "fp8", exclude="*.1.*")
    model.save_pretrained(tmp_path)
    (group,) = json.loads((tmp_path / "config.json").read_text())["quantization_config"]["config_groups"].values()
    assert dict(match_named_modules(model, group["targets"])) == quantized_layers(model)
    assert len("".join(group["targets"])) < 200
