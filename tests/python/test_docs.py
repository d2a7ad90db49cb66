"""Blocks marked `python` run as they stand. Those marked `py` are fragments, to which a test gives their names."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import halftile as ht
import manual
import models
import pytest
import torch
import transformers
from halftile import _command, _core

QUICK_STARTS = ["README.md", "docs/quantized.md"]
COMMAND = re.compile(r"^[^#\n]*\bhalftile (.*)", re.MULTILINE)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sparse_model():
    model = models.make("llama")
    ht.torch.sparsify(model, prune=True)
    return model


@pytest.mark.parametrize("page", manual.pages_with("python"))
def test_the_examples_run(page):
    exec("\n".join(manual.blocks(page, "python")), {})


def commands(page):
    found = (line for block in manual.blocks(page, "sh") for line in COMMAND.findall(block))
    return [shlex.split(arguments, comments=True) for arguments in found]


def run_commands(page, folder):
    """On a tiny model in this folder. Like the real ones it is bfloat16, as a GPU would run float32 dense."""
    models.make("llama").bfloat16().save_pretrained(folder)
    models.tokenizer().save_pretrained(folder)
    Path("text.txt").write_text(" ".join(f"w{token}" for token in range(3, 43)))
    for arguments in commands(page):
        if arguments[0] == "quantize":  # A new process would take seconds to import PyTorch.
            assert _command.main(Path(_core.__file__).with_name("halftile"), [*arguments[1:], "--length=8"]) == 0
        else:
            subprocess.run([sys.executable, "-m", "halftile", *arguments], check=True)


@pytest.mark.parametrize("page", [page for page in manual.PAGES if commands(page) and page not in QUICK_STARTS])
def test_the_commands_run(page):
    run_commands(page, "model")
    assert isinstance(ht.load("model-24")["model.layers.0.mlp.up_proj.weight"], ht.SparseMatrix)


@pytest.mark.parametrize("page", QUICK_STARTS)
def test_one_command_and_three_lines_generate(page, device, capsys):
    run_commands(page, "HuggingFaceTB/SmolLM2-135M-Instruct")
    names = {"halftile": ht, "transformers": transformers}
    exec(manual.blocks(page, "py")[0].replace('"cuda"', repr(device)), names)
    assert "w1 w0 w0 w2 w" in capsys.readouterr().out
    assert isinstance(names["model"].model.layers[0].mlp.up_proj, ht.torch.QuantizedLinear)


def test_each_link_leads_somewhere():
    links = [(page, file, anchor) for page in manual.PAGES for file, anchor in manual.links(page)]
    assert any(page.startswith("docs/dev/") for page, _, _ in links)
    broken = [
        (page, file.name, anchor)
        for page, file, anchor in links
        if not file.exists() or (anchor and anchor not in manual.anchors(file))
    ]
    assert broken == []


def test_each_fragment_has_a_test():
    """That of python.md needs two processes, so test_parallel.py runs it. tests/docs/docs.cmake has the C++."""
    fragments = {page: len(manual.blocks(page, "py")) for page in manual.pages_with("py")}
    assert fragments == dict.fromkeys(
        ["docs/generation.md", "docs/pruned-models.md", "docs/python.md", *QUICK_STARTS], 1
    )
    built = (manual.ROOT / "tests/docs/docs.cmake").read_text()
    assert [page for page in manual.pages_with("cpp") if page not in built] == []


def test_a_pruned_model_loads_in_one_call(device, sparse_model):
    sparse_model.save_pretrained("path/or/name")
    names = {"ht": ht, "torch": torch}
    exec(manual.blocks("docs/pruned-models.md", "py")[0].replace('"cuda"', repr(device)), names)
    assert models.sparse_names(names["model"]) == models.sparse_names(sparse_model)


@pytest.mark.filterwarnings("error:generate runs without")
def test_graphs_generate_what_the_model_does(graph_device):
    model, inputs = models.make("llama").to(graph_device), {"input_ids": models.TOKENS[:1].to(graph_device)}
    model.generation_config.max_new_tokens = 4
    want, names = model.generate(**inputs), {"ht": ht, "model": model, "inputs": inputs}
    exec(manual.blocks("docs/generation.md", "py")[0], names)
    assert torch.equal(names["tokens"], want)
