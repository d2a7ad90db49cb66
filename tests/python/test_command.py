"""What the command writes, as plain transformers sees it."""

import json
import subprocess
import sys
from pathlib import Path

import accelerate
import peft
import pytest
import torch
import transformers as hf
from models import TOKENS, logits, make
from safetensors.torch import load_file, save_file
from torch.ao.pruning import WeightNormSparsifier
from torch.nn.utils import prune
from transformers.pytorch_utils import Conv1D

SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments):
    return subprocess.run([sys.executable, "-m", "halftile", *arguments.split()], capture_output=True, text=True)


def report_of(arguments):
    result = run(f"{arguments} --json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def error_of(arguments):
    result = run(arguments)
    assert result.returncode == 1, result.stdout
    return result.stderr


def block_layers(model):
    """The linear layers of the numbered blocks."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and any(part.isdigit() for part in name.split(".")[:-1])
    }


def random_mask(layer):
    """2:4 along the inputs, and unlike what pruning by magnitude would keep."""
    weight = layer.weight.t() if isinstance(layer, Conv1D) else layer.weight
    mask = (torch.rand(weight.numel() // 4, 4).argsort() < 2).reshape(weight.shape)
    return mask.t().contiguous() if isinstance(layer, Conv1D) else mask


@torch.no_grad()
def pruned(model):
    for layer in block_layers(model).values():
        layer.weight *= random_mask(layer)
    return model.eval()


def round_trip(model_class):
    """The report on compressing the folder "model", and the model that comes back."""
    report = report_of("compress model packed")
    report_of("decompress packed dense")
    loaded, loading = model_class.from_pretrained("dense", output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return report, loaded


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert"])
def test_a_round_trip_keeps_the_logits_and_the_file_names(name, shard_size):
    model = pruned(make(name))
    model.save_pretrained("model", max_shard_size=shard_size)
    report, loaded = round_trip(type(model))
    assert len(report["packed"]) == len(block_layers(model))
    assert torch.equal(logits(loaded), logits(model))
    assert {file.name for file in Path("dense").iterdir()} == {file.name for file in Path("model").iterdir()}


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_other_loaders_refuse_a_compressed_folder(shard_size):
    model = pruned(make("llama"))
    model.save_pretrained("model", max_shard_size=shard_size)
    model.save_pretrained("model", max_shard_size=shard_size, variant="fp32")
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    report_of("compress model packed")

    with pytest.raises(ValueError, match=r"model\.halftile"):
        hf.AutoModelForCausalLM.from_pretrained("packed")
    with pytest.raises(OSError, match=r"no file named model\.safetensors"):
        type(model).from_pretrained("packed", config=model.config)
    with pytest.raises(ValueError, match="not a folder containing"):
        accelerate.load_checkpoint_in_model(model, "packed")
    globs = ["*.safetensors", "*.index.json", "*.bin", "*.pt"]
    assert [file for glob in globs for file in Path("packed").glob(glob)] == []


def test_the_config_is_as_the_manual_shows():
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    shown = json.loads("{" + page.split("```json")[1].split("```")[0] + "}")
    pruned(make("llama")).save_pretrained("model")
    report_of("compress model packed")
    before, after = (json.loads(Path(folder, "config.json").read_text()) for folder in ("model", "packed"))
    assert after == before | shown


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_the_masks_of_torch_prune_are_applied(name):
    model = make(name)
    for layer in block_layers(model).values():
        prune.custom_from_mask(layer, "weight", random_mask(layer))
    model.save_pretrained("model")
    report, loaded = round_trip(type(model))
    assert len(report["applied_masks"]) == len(report["packed"]) == len(block_layers(model))
    assert torch.equal(logits(loaded), logits(model))


@pytest.mark.parametrize("buffer", ["_weight_mask", "__weight_mma_mask"], ids=["modelopt", "apex"])
def test_a_mask_beside_the_weight_is_applied(buffer):
    model = make("llama")
    for layer in block_layers(model).values():
        layer.register_buffer(buffer, random_mask(layer))
    model.save_pretrained("model")
    for layer in block_layers(model).values():
        layer.weight.data *= layer.get_buffer(buffer)
    assert torch.equal(logits(round_trip(type(model))[1]), logits(model))


def test_a_torch_ao_model_needs_its_masks():
    model = make("llama")
    sparsifier = WeightNormSparsifier(sparsity_level=1.0, sparse_block_shape=(1, 4), zeros_per_block=2)
    sparsifier.prepare(model, [{"tensor_fqn": f"{name}.weight"} for name in block_layers(model)])
    sparsifier.step()
    model.save_pretrained("model")
    assert "squash_mask" in error_of("decompress model dense")

    masks = {name: mask for name, mask in model.named_buffers() if name.endswith(".mask")}
    save_file(load_file("model/model.safetensors") | masks, "model/model.safetensors", {"format": "pt"})
    assert torch.equal(logits(round_trip(hf.LlamaForCausalLM)[1]), logits(model))


def test_an_adapter_is_carried_over_or_refused():
    base = pruned(make("llama"))
    base.save_pretrained("model")
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).eval()
    model.save_pretrained("adapter")
    assert "without its base model" in error_of("decompress adapter dense")
    model.save_pretrained("model")
    assert "adapter_config.json" in error_of("compress model packed")
    assert report_of("decompress model dense")["adapter"]
    assert torch.equal(logits(hf.AutoModelForCausalLM.from_pretrained("dense")), logits(model))


def test_the_weights_that_the_config_names_are_the_ones_compressed():
    model = pruned(make("llama"))
    model.save_pretrained("model")
    Path("model/model.safetensors").rename("tuned.safetensors")
    pruned(make("llama")).save_pretrained("model")
    Path("tuned.safetensors").rename("model/tuned.safetensors")
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"transformers_weights": "tuned.safetensors"}))
    assert torch.equal(logits(type(model).from_pretrained("model")), logits(model))
    assert torch.equal(logits(round_trip(type(model))[1]), logits(model))


def decoder_config():
    return hf.GPT2Config(**SIZES, n_positions=32, bos_token_id=None, eos_token_id=None)


def captioner():
    encoder = hf.ViTConfig(**SIZES, intermediate_size=64, image_size=8, patch_size=4)
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder_config())
    return hf.VisionEncoderDecoderModel(config), {"pixel_values": torch.rand(2, 3, 8, 8), "decoder_input_ids": TOKENS}


def translator():
    encoder = hf.BertConfig(**SIZES, intermediate_size=64)
    config = hf.EncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder_config())
    return hf.EncoderDecoderModel(config), {"input_ids": TOKENS, "decoder_input_ids": TOKENS}


def decision_transformer():
    config = hf.DecisionTransformerConfig(state_dim=4, act_dim=4, hidden_size=32, n_layer=1, max_ep_len=96)
    sizes = {"states": 4, "actions": 4, "returns_to_go": 1}
    inputs = {name: torch.rand(*TOKENS.shape, size) for name, size in sizes.items()}
    return hf.DecisionTransformerModel(config), inputs | {"timesteps": TOKENS}


def clvp():
    config = hf.ClvpDecoderConfig(**SIZES, n_inner=32, bos_token_id=1, eos_token_id=2)
    return hf.ClvpForCausalLM(config), {"input_ids": TOKENS}


@pytest.mark.parametrize("build", [captioner, translator, decision_transformer, clvp])
def test_conv1d_layers_inside_other_models_keep_their_orientation(build):
    model, inputs = build()
    pruned(model).save_pretrained("model")
    report, loaded = round_trip(type(model))
    assert len(report["packed"]) == len(block_layers(model))
    assert torch.equal(loaded(**inputs)[0], model(**inputs)[0])


def test_square_conv1d_layers_that_the_first_release_saved_are_turned_back():
    """Its save_pretrained stored them as out x in, and had no way to say so."""
    model, inputs = captioner()
    pruned(model).save_pretrained("model")
    square = [name for name, layer in block_layers(model.decoder).items() if len(set(layer.weight.shape)) == 1]
    report_of("compress model packed" + "".join(f" --include decoder.{name}" for name in square))
    save_file(load_file("packed/model.halftile"), "model/model.safetensors", {"format": "pt"})
    assert len(report_of("decompress model dense")["unpacked"]) == 3
    assert torch.equal(type(model).from_pretrained("dense")(**inputs).logits, model(**inputs).logits)
