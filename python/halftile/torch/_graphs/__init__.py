"""Makes `generate` replay its decoding steps as CUDA graphs. transformers and Triton are imported only when needed."""

import copyreg
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor, nn

from ..._frameworks import type_name
from ._steps import Steps

Model = TypeVar("Model", bound=nn.Module)


class _State:
    def __init__(self) -> None:
        self.steps = Steps()
        self.warned: set[str] = set()


#: Beside the models, so that copies and pickles take none of it.
_states: weakref.WeakKeyDictionary[nn.Module, _State] = weakref.WeakKeyDictionary()


def enable_cuda_graphs(model: Model) -> Model:
    """Makes `model.generate` replay each decoding step as a CUDA graph, with the small operations fused.

    It serves greedy decoding and sampling with Llama, Mistral, Mixtral, Qwen and Gemma models of transformers, dense or
    compressed, on one NVIDIA GPU. Any other call takes the ordinary path, with one warning for each reason. The first
    call compiles a few kernels. The model may be moved or changed between calls. Returns the model.
    """
    from transformers import GenerationMixin

    modules = model.modules() if isinstance(model, nn.Module) else ()
    target: Any = next((module for module in modules if isinstance(module, GenerationMixin)), None)
    if target is None:
        raise TypeError(f"expected a model of transformers that can generate, but got a {type_name(model)}")
    if not hasattr(target, "_has_cuda_graphs"):
        target.__class__ = _with_graphs(target.__class__)
    return model


@functools.cache
def _with_graphs(base: Any) -> type:
    """A subclass of the same name, as `generate` looks for its decoding loops in the class."""

    def sample(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **inputs: Any,
    ) -> Any:
        from ._obstacles import find_obstacle

        call = input_ids, logits_processor, stopping_criteria, generation_config
        if (
            obstacle := "synced_gpus is on"
            if synced_gpus
            else find_obstacle(model, input_ids, generation_config, inputs)
        ):
            _warn_once(model, obstacle)
            return base._sample(model, *call, synced_gpus=synced_gpus, streamer=streamer, **inputs)
        from ._loop import generate

        return generate(model, _states.setdefault(model, _State()).steps, *call, streamer, inputs)

    def as_ordinary_model(model: Any, protocol: int) -> tuple[Any, ...]:
        return copyreg._reconstructor, (base, object, None), model.__getstate__()  # type: ignore[attr-defined]

    members = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__reduce_ex__": as_ordinary_model,
        "_has_cuda_graphs": True,
        "_sample": sample,
        "_beam_search": _with_warning(base._beam_search, "the call is a beam search"),
        "_assisted_decoding": _with_warning(base._assisted_decoding, "the call uses assisted decoding"),
    }
    return type(base.__name__, (base,), members)


def _with_warning(loop: Callable[..., Any], obstacle: str) -> Callable[..., Any]:
    @functools.wraps(loop)  # `generate` reads its signature.
    def warn_and_run(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        _warn_once(model, obstacle)
        return loop(model, *args, **kwargs)

    return warn_and_run


def _warn_once(model: nn.Module, obstacle: str) -> None:
    warned = _states.setdefault(model, _State()).warned
    if obstacle not in warned:
        warned.add(obstacle)
        warnings.warn(f"generate runs without CUDA graphs, as {obstacle}", stacklevel=5)
