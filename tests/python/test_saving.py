"""What `save_pretrained` writes for a sparse model, judged by plain transformers."""

import copy
import weakref

import models
import pytest
import torch
import transformers as hf
from halftile.torch import from_pretrained, sparsify
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

VISION = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
PICTURE = {"image_size": 4, "patch_size": 2}


def files(folder):
    """JSON as text, and tensors by name."""
    return {
        file.name: file.read_text() if file.suffix == ".json" else {k: v.tolist() for k, v in load_file(file).items()}
        for file in folder.iterdir()
    }


@pytest.mark.parametrize("name", models.MODELS)
def test_it_is_what_the_dense_model_writes(device, tmp_path, name):
    sparse, dense = models.twins(name)
    size = "1GB" if name == "mixtral" else "10KB"  # Dense experts share their memory, and so a shard.
    sparse.to(device, torch.bfloat16).save_pretrained(tmp_path / "sparse", max_shard_size=size)
    dense.bfloat16().save_pretrained(tmp_path / "dense", max_shard_size=size)
    assert files(tmp_path / "sparse") == files(tmp_path / "dense")
    assert torch.equal(models.logits(type(dense).from_pretrained(tmp_path / "sparse").bfloat16()), models.logits(dense))


@pytest.mark.parametrize(
    "build",
    [lambda: models.make("mixtral"), lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION, **PICTURE))],
    ids=["mixtral", "vit"],
)
def test_names_that_change_in_memory_are_changed_back(tmp_path, build):
    model = build()
    model.save_pretrained(tmp_path / "dense")
    sparsify(model, prune=True)
    model.save_pretrained(tmp_path / "sparse")
    loaded = from_pretrained(tmp_path / "sparse")
    loaded.save_pretrained(tmp_path / "again")
    dense, sparse, again = (files(tmp_path / name)["model.safetensors"] for name in ("dense", "sparse", "again"))
    assert models.sparse_names(loaded) == models.sparse_names(model) != []
    assert dense.keys() == sparse.keys() != model.state_dict().keys()
    assert again == sparse


def llava():
    text = hf.LlamaConfig(**models.SIZES, intermediate_size=64)
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION, **PICTURE), text_config=text, image_token_index=95
    )
    return hf.LlavaForConditionalGeneration(config).eval()


@pytest.mark.parametrize(
    ("build", "part"),
    [(lambda: models.make("llama"), "model.layers"), (llava, "model.language_model")],
    ids=["layers", "llava"],
)
def test_a_part_may_be_sparse(tmp_path, build, part):
    model = build()
    assert len(sparsify(model.get_submodule(part), prune=True).swapped) == 14
    model.save_pretrained(tmp_path)
    for loaded in (from_pretrained(tmp_path), type(model).from_pretrained(tmp_path)):
        torch.testing.assert_close(models.logits(loaded), models.logits(model))


def test_a_dense_model_may_share_the_config(tmp_path):
    sparse = models.make("llama")
    config = copy.deepcopy(sparse.config)
    sparsify(sparse, prune=True)
    assert sparse.config.to_dict() == config.to_dict()
    dense = type(sparse)(sparse.config).eval()
    dense.save_pretrained(tmp_path)
    assert torch.equal(models.logits(type(dense).from_pretrained(tmp_path)), models.logits(dense))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_one_shard_is_dense_at_a_time(device, tmp_path, name):
    alive, sizes = weakref.WeakSet(), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if types:
                return NotImplemented
            result = func(*args, **(kwargs or {}))
            if func is torch.ops.halftile.to_dense.default:
                alive.add(result.untyped_storage())
                sizes.append(sum(storage.nbytes() for storage in alive))
            return result

    model = models.twins(name)[0].to(device, torch.float16)
    with Watch():
        model.save_pretrained(tmp_path, max_shard_size="9KB")
    assert len(sizes) >= len(models.sparse_names(model))
    assert max(sizes) <= 2 * 9000  # safetensors asks for an address twice, and the second copy is dropped at once.
