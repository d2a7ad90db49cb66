"""The emulated Ascend has dense products alone, and must say so of all else."""

import subprocess
import sys

import halftile as ht
import numpy as np
import pytest

DEVICE = "emulator:ascend"
X = np.zeros((8, 32), np.float16)


@pytest.mark.parametrize(
    ("lacking", "call"),
    [
        ("2:4 weights", lambda: ht.compress(X).to(DEVICE)),
        ("2:4 weights", lambda: ht.linear(X, ht.compress(X), device=DEVICE)),
        ("2:4 weights", lambda: ht.prune(X, device=DEVICE)),
        ("quantised values", lambda: ht.quantize(X, "int8", device=DEVICE)),
        ("quantised values", lambda: ht.quantize(X, "int8").dequantize(device=DEVICE)),
        ("quantised values", lambda: ht.linear(X, ht.prepack(ht.quantize(X, "int4")), device=DEVICE)),
        ("reductions", lambda: ht.sum(X, device=DEVICE)),
        ("packed math", lambda: ht.packed.sad_u8(X.view(np.uint32), X.view(np.uint32), device=DEVICE)),
        ("silu", lambda: ht.linear(X, X, activation="silu", device=DEVICE)),
    ],
)
def test_what_it_lacks_is_refused_by_name(lacking, call):
    with pytest.raises(RuntimeError, match=f"{DEVICE} .* {lacking}"):
        call()


def test_the_command_checks_a_product():
    command = [sys.executable, "-m", "halftile", "matmul", "130", "260", "70", "--device", DEVICE]
    assert "check    passed" in subprocess.run(command, check=True, capture_output=True, text=True).stdout
