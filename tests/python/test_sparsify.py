import copy
import weakref

import halftile as ht
import models
import pytest
import torch
from halftile.torch import SparseLinear, sparsify
from torch import nn


def pruned(cols=16, rows=16):
    layer = nn.Linear(cols, rows)
    layer.weight.data = ht.prune(layer.weight.data)
    return layer


def test_it_swaps_what_is_2_4_and_frees_the_dense_weight(device):
    model = nn.Sequential(pruned(), nn.Linear(16, 16), nn.Sequential(pruned()), pruned()).to(device).half()
    dense, x = weakref.ref(model[0].weight), torch.eye(16, device=device).half()
    want = model[0](x).detach()
    report = sparsify(model, exclude=["3"])
    assert (report.swapped, report.skipped) == (["0", "2.0"], {"1": "not 2:4", "3": "excluded"})
    assert str(report) == "swapped 2 of 4 linear layers\nskipped 3: excluded\nskipped 1: not 2:4"
    assert dense() is None
    assert torch.equal(model[0](x), want)
    assert sparsify(model).skipped["0"] == "sparse already"
    with pytest.raises(ValueError, match="matches no linear layer"):
        sparsify(model, exclude=["head"])


class Awkward(nn.Module):
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([pruned()])

        def forward(self, x):
            return sum(x @ layer.weight for layer in self.layers)

    def __init__(self):
        super().__init__()
        self.table, self.tied, self.read, self.hooked, self.free = nn.Embedding(16, 16), *(pruned() for _ in range(4))
        self.table.weight = self.tied.weight
        self.hooked.register_forward_hook(lambda layer, x, y: y + 1)
        self.normed = nn.utils.parametrizations.weight_norm(pruned())
        self.doubling, self.looping = self.Doubling(16, 16), self.Looping()
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def reset(self):
        self.free.weight.data.zero_()

    def project(self, x):
        return x @ self.read.weight

    def forward(self, x):
        for layer in (self.tied, self.hooked, self.normed, self.doubling, self.looping, self.block, self.free):
            x = layer(self.project(x))
        return x


@torch.no_grad()
def test_it_leaves_what_would_break():
    model, x = Awkward().eval(), torch.randn(2, 3, 16)
    want = model(x)
    report = sparsify(model, prune=True)
    assert report.swapped == ["free"]
    assert {name: reason.partition(";")[0] for name, reason in report.skipped.items()} == {
        "tied": "its weight is tied",
        "read": "Awkward reads its weight",
        "hooked": "it has hooks, which would be lost",
        "normed": "its weight is not a plain parameter",
        "doubling": "it has a forward of its own",
        "looping.layers.0": "Looping reads its weight",
        "block.self_attn.out_proj": "MultiheadAttention reads its weight",
        "block.linear1": "TransformerEncoderLayer reads its weight",
        "block.linear2": "TransformerEncoderLayer reads its weight",
    }
    torch.testing.assert_close(model(x), want)
    assert "from_dense" in sparsify(pruned()).skipped[""]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: {"input": x}])
def test_calibration_weighs_by_the_input(device, wrap):
    model = nn.Sequential(nn.Dropout(1.0), nn.Linear(4, 1)).to(device)
    model[1].weight.data[:] = torch.tensor([4, 3, 2, 1])
    by_magnitude = copy.deepcopy(model)
    sparsify(by_magnitude, prune=True)
    sparsify(model, calibration=(wrap(torch.tensor([x], device=device)) for x in ([1.0, 0, 0, 9], [0.0, 1, 3, 0])))
    assert by_magnitude[1].to_dense().tolist() == [[4, 3, 0, 0]]
    assert model[1].to_dense().tolist() == [[0, 0, 2, 1]]
    assert model[0].training


@pytest.mark.parametrize("batches", [[], [torch.full((1, 4), torch.nan)]])
def test_useless_calibration_changes_nothing(batches):
    model = nn.Sequential(nn.Linear(4, 1))
    with pytest.raises(ValueError, match="calibration"):
        sparsify(model, calibration=batches)
    assert model[0].weight.all()
    assert not model[0]._forward_pre_hooks


@pytest.mark.parametrize(
    ("name", "swapped"), [("llama", 14), ("gpt2", 8), ("openai-gpt", 8), ("bert", 12), ("t5", 28), ("mixtral", 8)]
)
def test_hugging_face_models_keep_their_logits(name, swapped):
    model = models.make(name)
    dense = copy.deepcopy(model)
    report = sparsify(model, prune=True)
    assert len(report.swapped) == swapped
    assert not isinstance(model.get_output_embeddings(), SparseLinear)
    torch.testing.assert_close(models.logits(model), models.logits(models.copy_weights(model, dense)))


def test_the_head_of_a_wrapped_model_is_not_pruned():
    report = sparsify(nn.Sequential(models.make("llama"), nn.Linear(96, 2)), prune=True)
    assert report.skipped == {"0.lm_head": "not 2:4, and heads are not pruned"}


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_adapters_train_over_it(device, name):
    peft = pytest.importorskip("peft")
    model, tokens = models.make(name).to(device, torch.bfloat16), models.TOKENS.to(device)
    sparsify(model, prune=True)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    optimizer, losses = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)
