"""accelerate makes each parameter anew as it places, offloads or loads a model."""

import accelerate
import models
import pytest
import torch
from halftile.torch import CompressedWeight, SparseLinear
from torch import nn
from transformers.pytorch_utils import Conv1D

PLACES = {
    **dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"),
    "model.layers.1": "disk",
}


@pytest.mark.parametrize(
    "offload",
    [
        lambda model, folder: accelerate.cpu_offload(model, "cpu"),
        lambda model, folder: accelerate.disk_offload(model, folder, "cpu"),
        lambda model, folder: accelerate.dispatch_model(model, PLACES, offload_dir=folder),
    ],
    ids=["cpu", "disk", "dispatch"],
)
def test_an_offloaded_model_is_right_at_every_call(tmp_path, offload):
    sparse, dense = models.twins("llama")
    offload(sparse, tmp_path)
    assert sparse.model.layers[1].mlp.up_proj.weight.is_meta
    for _ in range(2):
        torch.testing.assert_close(sparse(models.TOKENS).logits, models.logits(dense))


def test_an_empty_layer_is_filled_from_a_checkpoint(tmp_path):
    weight = torch.tensor([[1.0, 0, 2, 0], [0, 3, 0, 4]])
    torch.save({"0.weight": weight}, tmp_path / "weights.bin")
    with accelerate.init_empty_weights():
        model = nn.Sequential(SparseLinear(4, 2, bias=False))
    assert model[0].weight.is_meta
    accelerate.load_checkpoint_and_dispatch(model, str(tmp_path / "weights.bin"), {"": "cpu"})
    assert type(model[0].weight) is CompressedWeight
    assert torch.equal(model(torch.eye(4)), weight.T)


def test_a_square_weight_that_could_lie_either_way_is_refused(tmp_path):
    dense = Conv1D(4, 4)
    dense.weight.data = torch.eye(4).roll(1, 0)
    sparse = SparseLinear.from_dense(dense)
    accelerate.disk_offload(sparse, tmp_path, "cpu")
    with pytest.raises(ValueError, match="Conv1D"):
        sparse(torch.eye(4))
