"""`halftile quantize`. It runs in this process, as a new one would take seconds to import PyTorch."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import halftile as ht
import models
import pytest
import torch
import transformers as hf
from halftile import __main__, _core
from halftile.torch import _job
from safetensors.torch import load_file, save_file

TOKENS = [3 + index * index % 89 for index in range(120)]
TEXT = "--calibration text.txt --samples 3 --length 22"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(models.make("llama"))
    Path("text.txt").write_text(" ".join(f"w{token}" for token in TOKENS))


def save(model):
    model.save_pretrained("model")
    models.tokenizer().save_pretrained("model")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["halftile", "quantize", *arguments.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            __main__.main()
        out, error = capsys.readouterr()
        assert ended.value.code == status, error
        return error if status else json.loads(out) if "--json" in arguments else out

    return run


def tree(folder="."):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@torch.no_grad()
def perplexity(model):
    sequences = torch.tensor([[1, *TOKENS[start : start + 20], 2] for start in range(0, 120, 20)])
    return math.exp(model(sequences, labels=sequences).loss)


@pytest.mark.parametrize(
    ("options", "sparse"),
    [("", 0), ("--weights fp8 --sparse --refine 1", 14), ("--weights none --sparse", 14), ("--weights int8", 0)],
)
def test_halftile_and_plain_transformers_load_the_same_model(run, options, sparse):
    source = tree("model")
    Path("model/model.safetensors").chmod(Path("text.txt").stat().st_mode)
    Path("model").chmod(0o755)
    report = run(f"model out {TEXT} --evaluate text.txt --json {options}")
    assert tree("model") == source
    assert (len(report["swapped"]), len(report["sparse"]), report["calibration_tokens"]) == (14, sparse, 66)
    assert (report["output_bytes"] < report["input_bytes"]) == ("none" not in options)
    assert sorted(os.listdir("out")) == sorted(os.listdir("model"))
    assert Path("out/model.safetensors").stat().st_mode == Path("text.txt").stat().st_mode
    assert hf.AutoTokenizer.from_pretrained("out")("w7").input_ids == [1, 7, 2]

    ours = ht.torch.from_pretrained("out")
    theirs, loading = hf.AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
    assert not any(loading.values())
    torch.testing.assert_close(models.logits(theirs), models.logits(ours))
    assert report["perplexity_before"] == pytest.approx(
        perplexity(hf.AutoModelForCausalLM.from_pretrained("model")), 1e-5
    )
    assert report["perplexity_after"] == pytest.approx(perplexity(theirs), 1e-5)


def test_it_evaluates_on_text_that_it_did_not_calibrate_on(run, monkeypatch):
    seen = {}
    quantize, measure = _job.quantize, _job.perplexity
    monkeypatch.setattr(_job, "quantize", lambda *a, **k: seen.update(k) or quantize(*a, **k))
    monkeypatch.setattr(_job, "perplexity", lambda *a: seen.update(held_out=a[1]) or measure(*a))
    text = run(f"model out {TEXT} --sparse 0.5 --exclude *.q_proj")
    calibrated = [batch["input_ids"][0].tolist() for batch in seen["calibration"]]
    assert (len(calibrated), len(seen["held_out"])) == (3, 1)
    assert seen["held_out"][0] not in calibrated
    for part in ("swapped 12 of 15", "after, on 22 tokens of text.txt that were held out", "Wrote out, with"):
        assert part in text


def test_it_needs_no_text_and_takes_shards(run, monkeypatch):
    saving = hf.LlamaForCausalLM.save_pretrained
    monkeypatch.setattr(hf.LlamaForCausalLM, "save_pretrained", lambda m, to, **_: saving(m, to, max_shard_size="20KB"))
    assert "tokens of Python's language reference" in run("model out --activations int8 --length 8")
    assert Path("out/model.safetensors.index.json").exists()
    assert ht.torch.from_pretrained("out").model.layers[1].mlp.up_proj.activations.dtype == "int8"


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_other_text_models_are_calibrated_but_have_no_perplexity(run, name):
    save(models.make(name))
    report = run(f"model out {TEXT} --json")
    assert report["swapped"]
    assert (report["unreached"], report["perplexity_after"]) == ([], None)
    assert "no causal language model" in run("model other --evaluate text.txt", 1)
    assert "no causal language model" in run("model other --evaluate text.txt --dry-run", 1)


@pytest.mark.parametrize(("name", "note"), [("gpt2", "no form for a Conv1D"), ("falcon", "a byte for each weight")])
def test_it_says_before_the_work_when_the_file_cannot_hold_the_codes_packed(run, monkeypatch, capsys, name, note):
    save(models.make(name))
    assert note in run("model out --dry-run")
    said, compress = [], _job._compress
    monkeypatch.setattr(_job, "_compress", lambda *a: said.append(capsys.readouterr().err) or compress(*a))
    assert note in run(f"model out {TEXT}")
    assert note in said[0]
    theirs = hf.AutoModelForCausalLM.from_pretrained("out")
    torch.testing.assert_close(models.logits(theirs), models.logits(ht.torch.from_pretrained("out")))


@pytest.mark.parametrize("options", ["--sparse", "--weights none --sparse"])
def test_a_mixture_is_calibrated_measured_and_saved_with_its_experts(run, options):
    save(models.make("mixtral"))
    report = run(f"model out {TEXT} --evaluate text.txt --json {options}")
    assert (len(report["sparse"]), report["dense_experts"]) == (10, [])
    assert report["share"] > 0.9 and not any("dequantised" in note for note in report["notes"])
    theirs = hf.AutoModelForCausalLM.from_pretrained("out")
    torch.testing.assert_close(models.logits(theirs), models.logits(ht.torch.from_pretrained("out")))
    assert report["perplexity_after"] == pytest.approx(perplexity(theirs), 1e-5)


def test_an_unused_tensor_that_transformers_renames_keeps_its_name(run):
    save(models.make("bert"))
    norm = {"cls.other.LayerNorm.gamma": torch.randn(32)}
    stored = {key.replace("Norm.weight", "Norm.gamma"): x for key, x in load_file("model/model.safetensors").items()}
    save_file(stored | norm, "model/old", {"format": "pt"})
    os.replace("model/old", "model/model.safetensors")
    run("model out")
    assert torch.equal(load_file("out/model.safetensors")[min(norm)], norm[min(norm)])


@pytest.mark.parametrize("shard_size", ["5GB", "20kB"])
def test_tensors_that_the_model_does_not_use_are_carried(run, monkeypatch, shard_size):
    head = {"v_head.weight": torch.randn(1, 32).double()}
    save_file(load_file("model/model.safetensors") | head, "model/head", {"format": "pt"})
    os.replace("model/head", "model/model.safetensors")
    monkeypatch.setattr(_job, "_SHARD_SIZE", shard_size)
    run("model out --length 8")
    assert Path("out/model.safetensors.index.json").exists() == (shard_size == "20kB")
    assert torch.equal(torch.as_tensor(ht.load("out")["v_head.weight"]), head["v_head.weight"])
    theirs = hf.AutoModelForCausalLM.from_pretrained("out")
    torch.testing.assert_close(models.logits(theirs), models.logits(ht.torch.from_pretrained("out")))


@pytest.mark.parametrize("option", ["--calibration", "--evaluate"])
def test_private_text_is_not_copied_into_the_output(run, option):
    os.replace("text.txt", "model/text.txt")
    assert "would be copied to out" in run(f"model out {option} model/text.txt", 1)
    assert not Path("out").exists()


def test_an_existing_folder_is_treated_as_compress_treats_it(run):
    Path("out").mkdir()
    for name in ("notes.txt", "pytorch_model.bin", "config.json"):
        Path("out", name).write_text("old")
    Path("model/model.onnx").write_text("a copy of the weights")
    Path("model/model.safetensors").chmod(0o600)
    Path("model/tokenizer.json").chmod(0o640)
    before = tree()
    assert "add --force" in run("model out", 1)
    planned = run("model out --force --dry-run --json")
    assert tree() == before

    report = run("model out --force --json --length 8")
    files = {"replaced": ["config.json"], "removed": ["pytorch_model.bin"], "kept": ["notes.txt"]}
    for kind, names in (files | {"left_out": ["model.onnx"]}).items():
        assert report[f"{kind}_files"] == planned[f"{kind}_files"] == names
    assert set(os.listdir("out")) == set(os.listdir("model")) - {"model.onnx"} | {"notes.txt"}
    assert not Path("out/model.safetensors").stat().st_mode & 0o077
    assert not Path("out/tokenizer.json").stat().st_mode & 0o037
    assert "quantised already" in run("out again", 1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("model model --force", 1, "never changed"),
        ("model model/inner", 1, "lies inside"),
        ("model absent/out", 1, "folder that does not exist"),
        ("./absent out", 1, "there is no folder"),
        ("model out --calibration absent.txt", 1, "absent.txt"),
        ("model out --exclude *", 1, "no layer of model can be compressed"),
        ("model out --exclude *.absent --dry-run", 1, "matches no linear layer"),
        ("model out --granularity 48", 1, "multiple of 32"),
        ("model out --granularity 16 --dry-run", 1, "multiple of 32"),
        ("model out --activations int8 --granularity 32 --dry-run", 1, "by row or by tensor"),
        ("model out --exclude * --dry-run", 1, "no layer of model can be compressed"),
        ("model out --device cuda:99 --dry-run", 1, "cuda:99"),
        ("model out --device cuda:99", 1, "cuda:99"),
        ("model out --weights none", 2, "needs --sparse"),
        ("model out --weights int4 --activations fp8", 2, "needs --weights fp8"),
        ("model out --sparse 50%", 2, "from 0 to 1"),
        ("model out --refine 5", 2, "needs --calibration"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(run, arguments, status, message):
    before = tree()
    assert message in run(f"{arguments} --length 8", status)
    assert tree() == before


def test_a_model_without_a_tokenizer_is_not_calibrated_on_nonsense(run):
    models.make("llama").save_pretrained("bare")
    assert "has no tokenizer" in run(f"bare out {TEXT}", 1)


def test_a_signal_removes_the_unfinished_output(run, monkeypatch):
    before, raised = tree(), []

    def save_and_stop(model, folder, **_):
        Path(folder, "model.safetensors").write_text("half")
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(hf.LlamaForCausalLM, "save_pretrained", save_and_stop)
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    run("model out --length 8", 1)
    assert (tree(), raised) == (before, [signal.SIGTERM])


def test_the_program_alone_says_where_the_command_is():
    program = Path(_core.__file__).with_name("halftile")
    result = subprocess.run([program, "quantize", "model", "out", "--weights", "int4"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "comes with the Python package" in result.stderr
    usage = subprocess.run([program, "--help"], capture_output=True, text=True).stdout
    assert "  quantize " in usage
    assert "  place " not in usage


def test_calibration_on_a_few_repeated_tokens_is_refused(run):
    save(models.make("llama"))
    Path("same.txt").write_text("w42 " * 100)
    assert "only 3 different tokens" in run("model out --calibration same.txt", 1)
