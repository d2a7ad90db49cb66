import copy
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import halftile as ht
import models
import pytest
import torch
import transformers
from halftile.torch import from_pretrained, sparsify


def twins(name):
    """A pruned model, sparse and dense with zeros."""
    sparse = models.make(name)
    dense = copy.deepcopy(sparse)
    sparsify(sparse, prune=True)
    return sparse, models.copy_weights(sparse, dense)


def assert_same_model(got, want):
    assert type(got) is type(want)
    assert models.sparse_names(got) == models.sparse_names(want)
    assert torch.equal(models.logits(got), models.logits(want))


@pytest.mark.parametrize("form", ["dense", "bitmask"])
@pytest.mark.parametrize("name", models.MODELS)
def test_it_reloads_what_was_saved(device, tmp_path, name, form):
    sparse, dense = twins(name)
    (sparse if form == "bitmask" else dense).save_pretrained(tmp_path / "first", max_shard_size="20KB")
    loaded = from_pretrained(tmp_path / "first", dtype=torch.bfloat16, device=device)
    assert (loaded.dtype, loaded.device, loaded.training) == (torch.bfloat16, torch.device(device), False)
    assert models.sparse_names(loaded) == models.sparse_names(sparse)
    torch.testing.assert_close(loaded.state_dict(), sparse.to(device, torch.bfloat16).state_dict(), rtol=0, atol=0)
    loaded.save_pretrained(tmp_path / "second")
    assert_same_model(from_pretrained(tmp_path / "second", device=device), loaded)


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_it_shares_a_format_with_the_command(tmp_path, name):
    sparse, dense = twins(name)
    sparse.save_pretrained(tmp_path / "saved")
    for action, source, target in [("decompress", "saved", "dense"), ("compress --prune", "dense", "packed")]:
        subprocess.run(
            [sys.executable, "-m", "halftile", *action.split(), tmp_path / source, tmp_path / target], check=True
        )
    assert_same_model(type(dense).from_pretrained(tmp_path / "dense"), dense)
    # The command also packs T5's wo, which must load dense.
    subprocess.run(
        [sys.executable, "-m", "halftile", "decompress", tmp_path / "packed", tmp_path / "again"], check=True
    )
    want = models.logits(type(dense).from_pretrained(tmp_path / "again"))
    torch.testing.assert_close(models.logits(from_pretrained(tmp_path / "packed")), want)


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


def test_the_options_of_the_hub_reach_the_download(tmp_path):
    sparse, _ = twins("llama")
    repository, commit = tmp_path / "models--example--pruned", "0" * 40
    sparse.save_pretrained(repository / "snapshots" / commit)
    assert_same_model(
        from_pretrained("example/pruned", revision=commit, cache_dir=tmp_path, local_files_only=True), sparse
    )


@pytest.mark.parametrize("option", ["subfolder", "variant"])
def test_an_option_that_names_other_weights_is_refused(tmp_path, option):
    with pytest.raises(TypeError, match=f"does not take {option}"):
        from_pretrained(tmp_path, **{option: "other"})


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


def test_a_quantised_model_is_refused_with_its_parent(tmp_path):
    twins("llama")[0].save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= {
        "format": "float-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"]}},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"quantised.*float-quantized.*use the unquantised model"):
        from_pretrained(tmp_path)
    (tmp_path / "README.md").write_text("---\nbase_model:\n- example/parent\n---\n")
    with pytest.raises(ValueError, match="names as example/parent"):
        from_pretrained(tmp_path)


def test_an_unpruned_model_warns_and_a_missing_one_raises(tmp_path):
    models.make("llama").save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="no 2:4 layer"):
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
    run_oracle("compress", tmp_path / "dense", tmp_path / "packed")
    assert isinstance(ht.load(tmp_path / "packed")["model.layers.0.mlp.up_proj.weight"], ht.SparseMatrix)
    assert_same_model(from_pretrained(tmp_path / "packed"), sparse)


def test_compressed_tensors_reads_what_it_writes(tmp_path):
    sparse, dense = twins("llama")
    sparse.save_pretrained(tmp_path / "packed")
    run_oracle("decompress", tmp_path / "packed", tmp_path / "state.pt")
    state = torch.load(tmp_path / "state.pt")
    for name in models.sparse_names(sparse):
        assert torch.equal(state[f"{name}.weight"], dense.get_submodule(name).weight)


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
