"""The package in its process: imports, threads, forks and the command."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import halftile as ht
import numpy as np
import pytest
from arrays import assert_equal


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout


def test_it_needs_only_numpy():
    run_python("""
import sys
sys.modules.update(torch=None, cupy=None, ml_dtypes=None)
import halftile as ht, numpy as np
assert ht.linear(np.ones(4, "f"), ht.compress(ht.prune(np.ones((1, 4), "f")))) == 2
""")


def test_the_command_comes_along():
    command = [sys.executable, "-m", "halftile", "matmul", "32", "8", "64", "--sparse", "--device", "cpu", "--json"]
    assert json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["passed"]


@pytest.mark.parametrize("imports", ["halftile, torch", "torch, halftile"])
def test_it_uses_the_threads_of_pytorch(imports):
    counts = run_python(f"""
import os, {imports}
x = torch.ones(512, 512)
for threads in (1, 3):
    torch.set_num_threads(threads)
    (x + x).sum()
    before = len(os.listdir("/proc/self/task"))
    halftile.matmul(x, x)
    print(len(os.listdir("/proc/self/task")) - before)
""")
    assert counts.split() == ["0", "0"]


def test_a_forked_child_gets_the_same_bits():
    run_python("""
import os, halftile as ht, numpy as np
x = np.random.default_rng(0).random((512, 512), "f")
want = ht.matmul(x, x)
if os.fork() == 0:
    os._exit(int((ht.matmul(x, x) != want).any()))
assert os.wait()[1] == 0
""")


def test_threads_get_the_same_bits(place):
    random = np.random.default_rng(0)
    x, weight = place(random.normal(size=(16, 2048))), ht.compress(ht.prune(place(random.normal(size=(256, 2048)))))
    want = ht.linear(x, weight)
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: ht.linear(x, weight), range(32)):
            assert_equal(got, want)


def test_other_threads_run_during_a_call():
    a, out = np.ones((1024, 1024), np.float32), np.zeros((1024, 1024), np.float32)
    done, seen_halfway = threading.Event(), []

    def watch():
        # Holding the GIL, it can see an unfinished result only if the call has let go of it.
        while not done.is_set():
            sample = out[::64, ::64].tolist()
            if sample[0][0] != sample[-1][-1]:
                seen_halfway.append(True)

    watcher = threading.Thread(target=watch)
    watcher.start()
    for scale in range(1, 200):
        if not seen_halfway:
            ht.matmul(a, a, alpha=scale, out=out)
    done.set()
    watcher.join()
    assert seen_halfway
