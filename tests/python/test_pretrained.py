import copy
import functools
import gc
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import halftile as ht
import models
import pytest
import safetensors.torch
import torch
import torch.nn.utils.prune
import transformers
from halftile.torch import from_pretrained, sparsify
from models import twins


def assert_same_model(got, want):
    assert type(got) is type(want)
    assert models.sparse_names(got) == models.sparse_names(want)
    assert torch.equal(models.logits(got), models.logits(want))


def run(*arguments):
    subprocess.run([sys.executable, "-m", "halftile", *arguments], check=True, stdout=subprocess.DEVNULL)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not ...}))


def edit_weights(folder, edit):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.filterwarnings("ignore:.*has 2.4 weights that run dense")
@pytest.mark.parametrize("form", ["dense", "packed"])
@pytest.mark.parametrize("name", models.MODELS)
def test_it_reloads_what_was_saved(device, tmp_path, name, form):
    sparse = twins(name)[0]
    sparse.save_pretrained(tmp_path / "dense", max_shard_size="20KB")
    run("compress", tmp_path / "dense", tmp_path / "packed")
    loaded = from_pretrained(tmp_path / form, dtype=torch.bfloat16, device=device)
    assert (loaded.dtype, loaded.device, loaded.training) == (torch.bfloat16, torch.device(device), False)
    assert models.sparse_names(loaded) == models.sparse_names(sparse)
    torch.testing.assert_close(loaded.state_dict(), sparse.to(device, torch.bfloat16).state_dict(), rtol=0, atol=0)
    loaded.save_pretrained(tmp_path / "second")
    assert_same_model(from_pretrained(tmp_path / "second", device=device), loaded)
    assert type(sparse).from_pretrained(tmp_path / "second").num_parameters() == loaded.num_parameters()


def test_a_folder_that_the_first_release_saved_opens(tmp_path):
    folder, pixels = Path(__file__).with_name("captioner-0.1.0"), torch.ones(1, 1, 4, 4)
    want = torch.load(folder / "logits.pt")
    run("decompress", folder, tmp_path / "dense")
    loaded = from_pretrained(folder)
    assert [name.rpartition("h.0.")[2] for name in models.sparse_names(loaded)] == [
        "attn.c_proj",
        "crossattention.q_attn",
        "crossattention.c_proj",
    ]
    loaded.save_pretrained(tmp_path / "saved")
    for model in (loaded, *(type(loaded).from_pretrained(tmp_path / name) for name in ("dense", "saved"))):
        torch.testing.assert_close(model(pixels, decoder_input_ids=models.TOKENS[:1, :2]).logits, want)


def with_torch_masks(layer):
    torch.nn.utils.prune.custom_from_mask(layer, "weight", ht.prune(layer.weight.detach()) != 0)


def with_modelopt_masks(layer):
    layer.register_buffer("_weight_mask", ht.prune(layer.weight.detach()) != 0)


@pytest.mark.parametrize("add_mask", [with_torch_masks, with_modelopt_masks])
def test_masks_are_applied(tmp_path, add_mask):
    masked = models.make("llama")
    want = copy.deepcopy(masked)
    for name in sparsify(want, prune=True).swapped:
        add_mask(masked.get_submodule(name))
    masked.save_pretrained(tmp_path)
    assert_same_model(from_pretrained(tmp_path), want)


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize("options", [{}, {"ignore_mismatched_sizes": True}])
@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda tensors: tensors.pop(f"{UP}.weight"), f"{UP}.weight"),
        (lambda tensors: tensors.pop("model.norm.weight"), "model.norm.weight"),
        (lambda tensors: tensors.update({f"{UP}.g_idx": torch.arange(32)}), f"{UP}.g_idx"),
        (lambda tensors: tensors.update({f"{UP}.lora_A.weight": torch.ones(2, 32)}), f"{UP}.lora_A"),
        (lambda tensors: tensors.update({f"{UP}.weight_scale": torch.ones(1)}), f"{UP}.weight_scale"),
    ],
    ids=["missing", "missing_norm", "order", "adapter", "scale"],
)
def test_every_weight_comes_from_the_file_and_means_what_it_says(tmp_path, edit, named, options):
    twins("llama")[0].save_pretrained(tmp_path)
    edit_weights(tmp_path, edit)
    with pytest.raises(ValueError, match=named):
        from_pretrained(tmp_path, **options)


def test_a_weight_of_another_shape_is_never_replaced_at_random(tmp_path):
    twins("llama")[0].save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"lm_head\.weight"):
        from_pretrained(tmp_path, vocab_size=100, ignore_mismatched_sizes=True)


def test_an_adapter_in_the_folder_is_applied(tmp_path):
    peft = pytest.importorskip("peft")
    dense = twins("llama")[1]
    dense.save_pretrained(tmp_path / "both")
    base = models.logits(dense)
    adapted = peft.get_peft_model(dense, peft.LoraConfig(init_lora_weights=False, lora_dropout=0.5))
    for name in ("both", "alone"):
        adapted.save_pretrained(tmp_path / name)
    loaded, want = from_pretrained(tmp_path / "both"), models.logits(adapted.eval())
    assert len(models.sparse_names(loaded)) == 14
    assert not torch.allclose(want, base)
    torch.testing.assert_close(models.logits(loaded), want)
    torch.testing.assert_close(models.logits(type(loaded).from_pretrained(tmp_path / "both")), want)
    with pytest.raises(ValueError, match="adapter"):
        from_pretrained(tmp_path / "alone")
    file = tmp_path / "both/adapter_model.safetensors"
    safetensors.torch.save_file(dict(list(safetensors.torch.load_file(file).items())[1:]), file)
    with pytest.raises(ValueError, match=r"adapter.*lora_A"):
        from_pretrained(tmp_path / "both")


@pytest.mark.parametrize("architectures", [..., None, [], ["LLaMAForCausalLM"], ["OldName"]], ids=str)
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5"])
def test_the_model_type_finds_the_class(tmp_path, name, architectures):
    sparse = twins(name)[0]
    sparse.save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=architectures)
    assert_same_model(from_pretrained(tmp_path), sparse)


def test_a_model_without_a_head_gets_none(tmp_path):
    base = twins("gpt2")[0].base_model
    base.save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=None)
    assert type(from_pretrained(tmp_path)) is type(base)


def test_a_model_with_code_of_its_own_is_refused(tmp_path):
    twins("llama")[0].save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=["OwnModel"], auto_map={"AutoModelForCausalLM": "own.OwnModel"})
    with pytest.raises(ValueError, match="no OwnModel: load the model as its authors say"):
        from_pretrained(tmp_path)


def test_what_is_packed_but_runs_dense_is_reported(tmp_path):
    models.make("mixtral").save_pretrained(tmp_path / "dense")
    patterns = [part for name in ("*_proj", "*.experts.*", "*embed_tokens") for part in ("--include", name)]
    run("compress", tmp_path / "dense", tmp_path / "packed", "--prune", *patterns)
    with pytest.warns(UserWarning, match=r"(?s)run dense.*embed_tokens.weight: it is not"):
        loaded, info = from_pretrained(tmp_path / "packed", output_loading_info=True)
    assert (len(info["dense_keys"]), len(models.sparse_names(loaded)), info["missing_keys"]) == (1, 8, set())
    run("decompress", tmp_path / "packed", tmp_path / "again")
    torch.testing.assert_close(models.logits(loaded), models.logits(type(loaded).from_pretrained(tmp_path / "again")))


def test_a_weight_that_transformers_keeps_in_float32(device, tmp_path):
    twins("t5")[0].save_pretrained(tmp_path / "dense")
    run("compress", tmp_path / "dense", tmp_path / "packed")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        loaded, info = from_pretrained(
            tmp_path / "packed", dtype=torch.float16, device=device, output_loading_info=True
        )
    dense = 0 if device == "cpu" else 4  # Only the CPU has a kernel for float32.
    assert (len(models.sparse_names(loaded)), len(info["dense_keys"])) == (32 - dense, dense)
    assert any("float32, which has no kernel" in str(warning.message) for warning in warned) == bool(dense)
    assert loaded.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype == torch.float32
    assert models.logits(loaded).isfinite().all()


def test_float32_on_a_gpu_stays_dense(gpu, tmp_path):
    sparse = twins("llama")[0]
    sparse.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="and 13 more: its weight is torch.float32, which has no kernel on cuda"):
        loaded = from_pretrained(tmp_path, device=gpu)
    assert not models.sparse_names(loaded)
    torch.testing.assert_close(models.logits(loaded), models.logits(sparse))


def test_it_takes_what_transformers_takes(device, tmp_path):
    sparse = twins("llama")[0].half()
    models.make("llama").save_pretrained(tmp_path / "inner")
    sparse.save_pretrained(tmp_path / "inner", variant="fp16", max_shard_size="20KB")
    maps = [device, torch.device(device), {"": device}, {"model": device, "lm_head": torch.device(device)}]
    for device_map in maps + ([0] if device != "cpu" else []):
        loaded = from_pretrained(
            tmp_path,
            subfolder="inner",
            variant="fp16",
            torch_dtype="float16",
            device_map=device_map,
            low_cpu_mem_usage=True,
        )
        assert loaded.dtype == torch.float16
        assert_same_model(loaded.half(), sparse.to(device))  # That also rounds the buffers.
    config = transformers.AutoConfig.from_pretrained(tmp_path / "inner", use_cache=False)
    assert not from_pretrained(
        tmp_path / "inner", variant="fp16", config=config, trust_remote_code=False
    ).config.use_cache
    if torch.cuda.device_count() <= 1:
        loaded = from_pretrained(tmp_path / "inner", variant="fp16", device_map="auto")
        assert loaded.device.type == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device_map": {"model": "cpu", "lm_head": "disk"}}, ValueError, "must lie on one device"),
        ({"dtype": torch.float16, "torch_dtype": torch.float32}, TypeError, "leave out one"),
        ({"variant": "fp8"}, ValueError, "fp8"),
        ({"subfolder": "absent"}, ValueError, "absent is not a folder"),
        ({"state_dict": {}}, TypeError, "does not take state_dict"),
    ],
)
def test_bad_options(tmp_path, options, error, message):
    twins("llama")[0].save_pretrained(tmp_path)
    with pytest.raises(error, match=message):
        from_pretrained(tmp_path, **options)


def test_options_and_the_generation_config_arrive(tmp_path):
    sparse, dense = twins("llama")
    sparse.generation_config.max_new_tokens = 3
    sparse.save_pretrained(tmp_path)
    loaded = from_pretrained(tmp_path, attn_implementation="eager", use_cache=False)
    assert (loaded.config._attn_implementation, loaded.config.use_cache) == ("eager", False)
    assert torch.equal(loaded.generate(models.TOKENS), dense.generate(models.TOKENS, max_new_tokens=3))


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_files_load_as_editors_save_them(tmp_path, encoding, newline):
    sparse, _ = twins("llama")
    sparse.generation_config.max_new_tokens = 3
    sparse.save_pretrained(tmp_path, max_shard_size="20KB")
    for name in ("config.json", "generation_config.json", "model.safetensors.index.json"):
        (tmp_path / name).write_text((tmp_path / name).read_text(), encoding=encoding, newline=newline)
    saved = {file: file.read_bytes() for file in tmp_path.iterdir()}
    loaded = from_pretrained(tmp_path, use_cache=False)
    assert_same_model(loaded, sparse)
    assert (loaded.generation_config.max_new_tokens, loaded.config.use_cache) == (3, False)
    assert loaded.config.name_or_path == str(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == saved


def test_a_config_in_utf_16_is_refused_with_the_remedy(tmp_path):
    twins("llama")[0].save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text(), encoding="utf-16")
    with pytest.raises(ValueError, match=r"config\.json.*save it as UTF-8"):
        from_pretrained(tmp_path)


@pytest.fixture
def cached(tmp_path):
    """The folder of "example/pruned" in a Hub cache, and a function that loads it from there."""
    repository, commit = tmp_path / "models--example--pruned", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).mkdir(parents=True)
    load = functools.partial(from_pretrained, "example/pruned", cache_dir=tmp_path, local_files_only=True)
    return repository / "snapshots" / commit, load


def test_a_cache_with_just_the_config_and_the_weights_is_enough(cached, tmp_path):
    (folder, load), sparse = cached, twins("llama")[0]
    sparse.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    sparse.save_pretrained(tmp_path / "dense", max_shard_size="20KB")
    run("compress", tmp_path / "dense", folder / "packed")
    for options in ({}, {"revision": folder.name}, {"subfolder": "packed"}):
        assert_same_model(load(**options), sparse)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="PEFT adapter"):
        load()


def test_a_name_with_only_a_pickle_gets_the_remedy(cached):
    (folder, load), model = cached, models.make("llama")
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    for attempt in (load, lambda: from_pretrained(folder)):
        with pytest.raises(ValueError, match=r"PyTorch pickle.*load it in Python and save it as safetensors"):
            attempt()


def test_the_dense_weights_are_never_all_on_the_gpu(gpu, tmp_path):
    sizes = {**models.SIZES, "hidden_size": 512, "num_hidden_layers": 8, "intermediate_size": 1024}
    dense = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).half()
    for weight in dense.model.layers.parameters():
        weight.data = ht.prune(weight.data) if weight.dim() == 2 else weight.data
    dense.save_pretrained(tmp_path)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    assert len(models.sparse_names(from_pretrained(tmp_path, device=gpu))) == 56
    assert torch.cuda.max_memory_allocated() - start < 0.65 * dense.get_memory_footprint()


def test_a_quantisation_that_cannot_run_is_refused_with_its_parent(tmp_path):
    twins("llama")[0].save_pretrained(tmp_path)
    groups = {"group_0": {"targets": ["Linear"]}}
    edit_config(tmp_path, quantization_config={"format": "float-quantized", "config_groups": groups})
    with pytest.raises(ValueError, match=r"quantised.*float-quantized.*use the unquantised model"):
        from_pretrained(tmp_path)
    (tmp_path / "README.md").write_text("---\nbase_model:\n- example/parent\n---\n")
    with pytest.raises(ValueError, match="names as example/parent"):
        from_pretrained(tmp_path)


def test_an_unpruned_model_warns_and_a_missing_one_raises(tmp_path):
    models.make("llama").save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="no quantised or 2:4 layer"):
        from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        from_pretrained(tmp_path / "absent")


def run_oracle(*arguments):
    """compressed-tensors 0.14 needs transformers 4, so it lies in a folder of its own."""
    folder = os.environ.get("HALFTILE_TEST_ORACLE")
    if not folder:
        pytest.skip("HALFTILE_TEST_ORACLE does not name a folder with compressed-tensors")
    script = Path(__file__).with_name("oracle.py")
    subprocess.run([sys.executable, script, *arguments], check=True, env={**os.environ, "PYTHONPATH": folder})


def test_it_reads_what_compressed_tensors_writes(tmp_path):
    sparse, dense = twins("llama")
    dense.save_pretrained(tmp_path / "dense")
    run_oracle("pack", tmp_path / "dense", tmp_path / "packed")
    assert isinstance(ht.load(tmp_path / "packed")["model.layers.0.mlp.up_proj.weight"], ht.SparseMatrix)
    assert_same_model(from_pretrained(tmp_path / "packed"), sparse)


@pytest.mark.network
@pytest.mark.filterwarnings("ignore:.*has no 2.4 layer")
def test_a_real_model_gives_the_logits_of_its_dense_twin(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sparse = from_pretrained(name, dtype=torch.float32)
    dense = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert torch.equal(models.logits(sparse), models.logits(dense))
    assert len(sparsify(sparse, calibration=[models.TOKENS]).swapped) == 30 * 7
    sparse.save_pretrained(tmp_path)
    want = models.logits(models.copy_weights(sparse, dense))
    torch.testing.assert_close(models.logits(from_pretrained(tmp_path)), want, rtol=0, atol=1e-4 * want.abs().max())
