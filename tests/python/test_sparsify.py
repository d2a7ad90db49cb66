import copy
import weakref

import halftile as ht
import models
import pytest
import torch
import transformers as hf
from halftile.torch import SparseLinear, sparsify
from torch import nn

EXPANDED = "the model needs its dense values, so it would be expanded at every call"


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
        for layer in (self.block.self_attn.out_proj, self.block.linear1, self.block.linear2):
            layer.weight.data = ht.prune(layer.weight.data)
        self.conv = hf.Conv1D(16, 16)
        self.conv.weight.data = pruned().weight.data.t().contiguous()

    def reset(self):
        self.free.weight.data.zero_()

    def project(self, x):
        return x @ self.read.weight @ self.conv.weight

    def forward(self, x):
        for layer in (self.tied, self.hooked, self.normed, self.doubling, self.looping, self.block, self.free):
            x = layer(self.project(x))
        return x


NEVER_SWAPPED = {
    "tied": "its weight is tied",
    "hooked": "it has hooks, which would be lost",
    "normed": "its weight is not a plain parameter",
    "doubling": "it has a forward of its own",
    "conv": "its parent may read its weight, which would become out x in",
    **dict.fromkeys(["block.self_attn.out_proj", "block.linear1", "block.linear2"], EXPANDED),
}


def short_reasons(report):
    return {name: reason.partition(";")[0] for name, reason in report.skipped.items()}


@torch.no_grad()
def test_it_leaves_what_would_break():
    model, x = Awkward().eval(), torch.randn(2, 3, 16)
    want = model(x)
    assert short_reasons(sparsify(model)) == NEVER_SWAPPED
    with pytest.warns(UserWarning, match="expands a compressed weight at every call.*exclude"):
        torch.testing.assert_close(model(x), want)
    assert "from_dense" in sparsify(pruned()).skipped[""]


@torch.no_grad()
@pytest.mark.filterwarnings("error")
def test_calibration_shows_what_would_be_expanded():
    model, x = Awkward().eval(), torch.randn(2, 3, 16)
    want = model(x)
    report = sparsify(model, calibration=[x])
    assert report.swapped == ["free"]
    assert short_reasons(report) == NEVER_SWAPPED | dict.fromkeys(["read", "looping.layers.0"], EXPANDED)
    torch.testing.assert_close(model(x), want)


@pytest.mark.parametrize(
    ("build", "endings"),
    [
        (
            lambda: hf.BloomForCausalLM(hf.BloomConfig(**models.SIZES, pretraining_tp=2, slow_but_exact=True)),
            ("attention.dense", "dense_4h_to_h"),
        ),
        (
            lambda: hf.RwkvForCausalLM(hf.RwkvConfig(**models.SIZES, rescale_every=1)),
            ("attention.output", "feed_forward.value"),
        ),
    ],
    ids=["sliced", "written"],
)
def test_a_trial_shows_what_a_hugging_face_model_would_expand(build, endings):
    model = build().eval()
    dense = copy.deepcopy(model)
    report = sparsify(nn.Sequential(model), prune=True)
    names = {f"0.{name}" for name, _ in model.named_modules() if name.endswith(endings)}
    assert {name for name, reason in report.skipped.items() if reason == EXPANDED} == names
    assert len(names) == 4
    torch.testing.assert_close(models.logits(model), models.logits(models.copy_weights(model, dense)))


def test_a_type_without_a_kernel_stays_dense(device):
    dtype = torch.float64 if device == "cpu" else torch.float32
    report = sparsify(nn.Sequential(pruned()).to(device, dtype))
    assert f"{dtype}, which has no kernel" in report.skipped["0"]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: {"input": x}])
def test_calibration_weighs_by_the_input(device, wrap):
    model = nn.Sequential(nn.Dropout(1.0), nn.Linear(4, 1)).to(device, torch.bfloat16)
    model[1].weight.data[:] = torch.tensor([4, 3, 2, 1])
    by_magnitude = copy.deepcopy(model)
    sparsify(by_magnitude, prune=True)
    batches = torch.tensor([[[1, 0, 0, 9]], [[0, 1, 3, 0]]], device=device, dtype=torch.bfloat16)
    sparsify(model, calibration=(wrap(x) for x in batches))
    assert by_magnitude[1].to_dense().tolist() == [[4, 3, 0, 0]]
    assert (model[1].to_dense() != 0).tolist() == [[False, False, True, True]]
    assert model[0].training


@pytest.mark.parametrize("batches", [[], [torch.full((1, 4), torch.nan)]])
def test_useless_calibration_changes_nothing(batches):
    model = nn.Sequential(nn.Linear(4, 1))
    with pytest.raises(ValueError, match="calibration"):
        sparsify(model, calibration=batches)
    assert model[0].weight.all()
    assert not model[0]._forward_pre_hooks


@pytest.mark.parametrize(
    ("name", "swapped"),
    {"llama": 14, "gpt2": 8, "openai-gpt": 8, "bert": 12, "t5": 32, "falcon": 8, "bloom": 8, "mixtral": 10}.items(),
)
def test_hugging_face_models_keep_their_logits(name, swapped):
    model = models.make(name)
    dense = copy.deepcopy(model)
    report = sparsify(model, prune=True)
    assert len(report.swapped) == swapped
    assert model.num_parameters() == dense.num_parameters()
    assert model.config == dense.config
    assert not isinstance(model.get_output_embeddings(), SparseLinear)
    torch.testing.assert_close(models.logits(model), models.logits(models.copy_weights(model, dense)))


def test_the_head_of_a_wrapped_model_is_not_pruned():
    report = sparsify(nn.Sequential(models.make("llama"), nn.Linear(96, 2)), prune=True)
    assert report.skipped == {"0.lm_head": "not 2:4, and heads are not pruned"}
