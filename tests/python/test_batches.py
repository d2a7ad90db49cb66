"""Batches, experts and gates. The kernels' own cases are in tests/batch/."""

import pickle

import codes
import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, host, integers, two_of_four

ENDS = [3, 3, 9]


def grouped(x, weights, ends):
    result = np.zeros((len(x), weights.shape[1]))
    for weight, begin, end in zip(weights, [0, *ends], ends, strict=False):
        result[begin:end] = x[begin:end] @ weight.T
    return result


def sparse_stack(seed=0):
    return np.stack([two_of_four(20, 37, seed + index) for index in range(3)])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 4), (2, 4, 5)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((0, 3, 4), (1, 4, 5)),
        ((2, 3, 0), (2, 0, 5)),
    ],
    ids=str,
)
def test_matmul_broadcasts_as_numpy_does(place, a, b):
    a, b = integers(*a), integers(*b, seed=1)
    want = a @ b
    addend, bias = integers(*want.shape[1:], seed=2), integers(want.shape[-1], seed=3)
    result = ht.matmul(place(a), place(b), addend=place(addend), bias=place(bias), alpha=2, activation="relu")
    place.assert_holds(result)
    assert_equal(result, np.maximum(2 * want + addend + bias, 0))


def test_a_batch_goes_to_any_out(place):
    a, b = integers(2, 4, 4), integers(2, 4, 4, seed=1)
    out = place(np.ones((2, 4, 4)))
    assert ht.matmul(place(a), place(b), addend=out, out=out) is out
    assert_equal(out, a @ b + 1)
    ht.matmul(place(a), place(b), out=out.swapaxes(1, 2))
    assert_equal(out.swapaxes(1, 2), a @ b)
    left = place(a)
    assert_equal(ht.matmul(left, place(b), out=left), a @ b)


def test_an_out_that_overlaps_itself_is_refused():
    out = torch.zeros(3, 5).expand(2, 3, 5)
    for call in (ht.matmul, lambda a, b, out: ht.sum(a[..., None] * b, 2, out=out)):
        with pytest.raises(ValueError, match="of out overlap each other"):
            call(torch.ones(2, 3, 4), torch.ones(4, 5), out=out)


def test_a_stack_keeps_the_range_of_every_weight():
    weights = np.ones((2, 4), np.float16), np.full((2, 4), 127 * 2**20, np.float32)
    assert_equal(ht.prepack([ht.quantize(weight, "int8") for weight in weights]).to_dense()[1], weights[1])


def test_packed_matrices_take_a_batch(place):
    weights, b = sparse_stack(), integers(3, 37, 5)
    stack = ht.compress(place(weights))
    assert_equal(stack @ place(b), weights @ b)
    assert_equal(stack[1] @ place(b), weights[1] @ b)
    assert_equal(stack @ place(b[0]), weights @ b[0])
    quantized, values = codes.make(place, codes.Form("int4", 32), 20, 37)
    assert_equal(ht.prepack(quantized) @ place(b), values @ b)


@pytest.mark.parametrize("pack", [lambda weights: weights, ht.compress], ids=["dense", "2:4"])
def test_experts_and_gates(place, pack):
    x, gate, up, bias = integers(11, 37), sparse_stack(), sparse_stack(5), integers(3, 20)
    offsets = place(ENDS, "int32")
    with_bias = grouped(x, gate, ENDS) + np.repeat([*bias, 0 * bias[0]], [3, 0, 6, 2], 0)
    assert_equal(ht.grouped_linear(place(x), pack(place(gate)), offsets, place(bias)), with_bias)
    result = ht.gated_linear(place(x), pack(place(gate)), pack(place(up)), "relu", offsets=offsets)
    assert_equal(result, np.maximum(grouped(x, gate, ENDS), 0) * grouped(x, up, ENDS))


@codes.sparsities
@codes.weights
def test_quantized_experts(place, form, sparse):
    quantized, values = zip(*(codes.make(place, form, 130, 140, sparse, seed) for seed in range(3)), strict=True)
    stack, x = ht.prepack(quantized), integers(11, 140)
    assert (stack.shape, stack.dtype, stack.sparse) == ((3, 130, 140), form.dtype, sparse)
    result = ht.grouped_linear(place(x), stack, place(ENDS, "int32"), out_dtype="float32")
    assert_equal(result, grouped(x, np.stack(values), ENDS))


@codes.weights
def test_a_stack_is_quantized_as_its_matrices_are(place, form):
    weights = place(np.random.default_rng(0).normal(size=(2, 200, 140)) * [[[1]], [[1 if form[1] == "tensor" else 50]]])
    options = {"granularity": form.granularity, "symmetric": not form.zero_points}
    quantized = ht.quantize(weights, form.dtype, **options)
    assert_equal(ht.prepack(quantized).to_dense(), quantized.dequantize())
    if form.granularity != "tensor":
        assert_equal(quantized.dequantize()[1], ht.quantize(weights[1], form.dtype, **options).dequantize())


@codes.pairs
def test_a_gate_takes_quantized_tokens(place, form, inputs):
    (gate, gate_values), (up, up_values) = (codes.make(place, form, 20, 140, seed=seed) for seed in (0, 5))
    x, values = codes.make(place, inputs, 5, 140, seed=9)
    result = ht.gated_linear(x, ht.prepack(gate), ht.prepack(up), None)
    assert_equal(result, (values @ gate_values.T) * (values @ up_values.T))


def test_a_gate_is_pytorch_s_mlp(device):
    x, fused = torch.randn(2, 5, 48, device=device).half(), torch.randn(2 * 70, 48, device=device).half()
    gate, up = fused.chunk(2)
    want = torch.nn.functional.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T)
    torch.testing.assert_close(
        ht.gated_linear(x, gate, up, out_dtype=torch.float32), want.float(), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("tokens", [3, 40, 200])
def test_each_int4_expert_keeps_its_own_small_scales(device, tokens):
    """In float16, a row whose scales lie far apart needs another main loop. Only the last expert has such rows."""
    codes = torch.randint(-7, 8, (3, 128, 256), dtype=torch.int8, device=device)
    scales = torch.ones(3, 128, 2, dtype=torch.float16, device=device)
    scales[2, :, 1] = 1027 * 2.0**-24
    quantized = ht.Quantized(codes, scales, dtype="int4", granularity=128)
    x = torch.zeros(tokens, 256, dtype=torch.float16, device=device)
    x[:, 200] = 1024
    offsets = torch.tensor([0, 0, tokens], dtype=torch.int32, device=device)
    want = (codes[2, :, 200] * scales[2, :, 1].float() * 1024).expand(tokens, -1)
    got = ht.grouped_linear(x, ht.prepack(quantized), offsets)
    torch.testing.assert_close(got.float(), want, rtol=2**-10, atol=0)


def test_a_stack_moves_and_pickles(place, emulator):
    weights = host(ht.prune(place(integers(3, 20, 37))))
    stack = ht.compress([place(weight) for weight in weights])
    assert (len(stack), stack.sparse, stack.nbytes >= 3 * stack[0].nbytes) == (3, True, True)
    assert_equal(stack[-1].to_dense(), weights[2])
    there = pickle.loads(pickle.dumps(stack.to(emulator)))
    assert there.device == emulator
    assert_equal(np.asarray(there), weights)
    x = integers(11, 37)
    result = ht.grouped_linear(x.astype(np.float16), there, np.array(ENDS, np.int32))
    assert_equal(result, grouped(x, weights, ENDS))


def test_a_list_of_experts_and_int64_offsets_get_their_remedies():
    x, weights = np.ones((4, 8), np.float16), np.ones((2, 8, 8), np.float16)
    with pytest.raises(TypeError, match="stack the arrays"):
        ht.grouped_linear(x, list(weights), np.array([1, 4], np.int32))
    with pytest.raises(TypeError, match="give cumsum the type int32"):
        ht.grouped_linear(x, weights, np.cumsum([1, 3]))


def test_wrong_arguments_are_named():
    x, weights = np.ones((11, 37), np.float16), sparse_stack().astype(np.float16)
    stack, offsets = ht.compress(weights), np.array(ENDS, np.int32)
    int8 = ht.quantize(x, "int8")
    for error, phrase, call in [
        (ValueError, "do not broadcast", lambda: ht.matmul(weights, np.ones((2, 37, 4), np.float16))),
        (TypeError, "offsets.*i32", lambda: ht.grouped_linear(x, stack, offsets.astype(np.int64))),
        (TypeError, "offsets must be a dense", lambda: ht.grouped_linear(x, stack, ENDS)),
        (ValueError, r"offsets must have the shape \(3\)", lambda: ht.grouped_linear(x, stack, offsets[:2])),
        (ValueError, r"weights must be \(experts, out, in\)", lambda: ht.grouped_linear(x, stack[0], offsets)),
        (ValueError, "come with offsets", lambda: ht.gated_linear(x, stack, stack)),
        (TypeError, "gate is 2:4 f16 and up is dense f16", lambda: ht.gated_linear(x, stack[0], weights[0])),
        (TypeError, "need a quantised weight", lambda: ht.grouped_linear(ht.quantize(x, "int8"), stack, offsets)),
        (ValueError, "call grouped_linear", lambda: ht.linear(x, stack)),
        (ValueError, "weight 1 of the stack.*not 2:4", lambda: ht.compress([weights[0], weights[1] + 5])),
        (ValueError, "weight 1 is", lambda: ht.compress([weights[0], weights[1, :5]])),
        (ValueError, "at least one", lambda: ht.compress(weights[:0])),
        (
            ValueError,
            "but the first .* no zero points",
            lambda: ht.prepack([int8, ht.quantize(x, "int8", symmetric=False)]),
        ),
        (TypeError, "only floats", lambda: ht.matmul(ht.prepack([int8]), int8.T)),
        (TypeError, "one integer", lambda: stack[1:]),
        (IndexError, "no matrix 3", lambda: stack[3]),
        (RuntimeError, "no kernels for batches", lambda: ht.gated_linear(x, x, x, device="emulator:ascend")),
    ]:
        with pytest.raises(error, match=phrase):
            call()
