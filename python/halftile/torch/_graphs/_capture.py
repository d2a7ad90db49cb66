"""All that needs a GPU: whether it will do, and the capture of a graph."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator

import torch

#: Held during a capture, when PyTorch lets no other thread draw random numbers on the device.
capture_lock = threading.Lock()


@functools.cache
def device_obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the model is on {device}"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "the GPU is not one of NVIDIA's from Ampere on"
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # It builds a helper, for which it needs a C compiler.
    except Exception as error:
        return f"Triton does not work ({error})"
    return None


class Recorder:
    """Captures the graphs that one stream replays. As those never overlap, they share their temporary memory."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._anchor = self.capture(lambda: torch.zeros(1, device=device))  # A pool ends with its last graph.

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Runs nothing. `torch.cuda.graph` would also wait for the device, and empty the allocator's cache."""
        graph, on_stream = torch.cuda.CUDAGraph(), torch.cuda.stream(self._stream)
        # In inference mode, PyTorch would make state for its random generator that no later capture could write.
        with capture_lock, _no_collection(), torch.inference_mode(False), torch.no_grad(), on_stream:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph.replay


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The collector might destroy another graph, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def current_recorder(device: torch.device) -> Recorder:
    return _recorder(torch.cuda.current_stream(device))


@functools.cache
def _recorder(stream: torch.cuda.Stream) -> Recorder:
    return Recorder(stream.device)
