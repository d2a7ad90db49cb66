"""What `halftile quantize` does to a model: it loads, measures, compresses, measures again and saves."""

from __future__ import annotations

import argparse
import dataclasses
import math
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from .. import _checkpoint, _core, _corpus
from .._corpus import Document
from .._devices import devices
from . import _pretrained
from ._candidates import find_excluded, find_layers, free_layers, is_head, is_router
from ._encoding import foresee_larger_forms
from ._ops import FRAMEWORK
from ._perplexity import perplexity
from ._quantize import choose_schemes, quantize
from ._report import SparsifyReport
from ._sparsify import sparsify

#: What a Hub model needs beside its weights: its tokenizer, other settings, and its licence.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja", "*.md", "LICENSE*", "NOTICE*"]
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model")
_SHARD_SIZE = "5GB"
_EVALUATED_SEQUENCES = 16
#: One in so many of the calibration's sequences is held out, if no other text is given.
_HELD_OUT = 8
#: A sentence of prose already helps, but a few tokens over and over can do more harm than no calibration.
_MIN_DISTINCT_TOKENS = 16

Sequences = list[list[int]]


def fetch(model: str) -> Path:
    """The model's folder, in the Hub's cache if `model` is a name there."""
    import huggingface_hub
    import transformers

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    folder = _pretrained.find_folder(model, "", "", None, {})
    if not Path(model).exists():
        huggingface_hub.snapshot_download(model, revision=folder.name, allow_patterns=_SMALL_FILES)
    return folder


def preview(
    folder: Path, options: argparse.Namespace, calibration: list[Document] | None, evaluation: list[Document] | None
) -> list[str]:
    """Checks the options against the model's layers, and gives the notes that need none of its values."""
    model, device = _pretrained.build_without_weights(folder), _choose_device(options)
    reasons = find_layers(model, torch.device("cpu"))
    excluded = set(find_excluded(reasons, options.exclude))
    names = [name for name in free_layers(reasons) if name not in excluded]
    if options.weights != "none":
        names = [name for name in names if not is_head(model, name) and not is_router(model, name)]
    if options.dry_run:  # A real run meets these itself.
        _choose_text(model, folder, options, device, calibration, evaluation)
        if not names:
            raise ValueError(f"no layer of {options.model} can be compressed")
    if options.weights == "none":
        return []
    schemes = choose_schemes(model, names, options.weights, options.granularity, options.activations)
    return foresee_larger_forms(model, schemes)


def _choose_device(options: argparse.Namespace) -> torch.device:
    has_gpu = torch.cuda.is_available() and any(name.startswith(("cuda", "hip")) for name in devices())
    device = _pretrained.resolve_device(options.device or ("cuda" if has_gpu else "cpu"))
    assert device is not None
    return device


def run(
    folder: Path,
    output: Path,
    options: argparse.Namespace,
    calibration: list[Document] | None,
    evaluation: list[Document] | None,
) -> tuple[dict[str, Any], list[str]]:
    """Saves the weights and the config in `output`. Returns the report, as JSON and as lines."""
    device = _choose_device(options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has no quantised or 2:4 layer")
        model, loading = _pretrained.from_pretrained(folder, output_loading_info=True)
    unused = _read_unused(model, set(loading["unexpected_keys"]), folder)
    samples, held_out, source = _choose_text(model, folder, options, device, calibration, evaluation)

    visible = sys.stderr.isatty()
    before = perplexity(model, held_out, device, visible) if held_out else None
    report = _compress(model, options, samples, device, visible)
    if not report.swapped:
        raise ValueError(f"no layer of {options.model} can be compressed: {report}")
    after = perplexity(model, held_out, device, visible) if held_out else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        model.save_pretrained(output, state_dict=model.state_dict() | unused, max_shard_size=_SHARD_SIZE)
    for file in output.glob("*.safetensors"):  # safetensors ignores the umask, and lets only the owner read.
        shutil.copymode(output / "config.json", file)
    notes = [str(warning.message) for warning in caught if warning.category is UserWarning]
    if options.weights == "none":
        notes.append("the folder holds the zeros too; `halftile compress` packs it, for halftile alone")
    if not samples and (options.weights == "int4" or options.sparse):
        notes.append("--calibration would do less harm")

    calibrated, evaluated = (sum(map(len, sequences)) for sequences in (samples, held_out))
    lines = [f"Layers: {report}".replace("\n", "\n  ")]
    if samples:
        lines.append(f"Calibrated on {calibrated:,} tokens.")
    if options.sparse:
        lines.append(f"2:4: {len(report.sparse)} of the swapped layers.")
    lines.append(
        f"{report.share:.1%} of the model's weights are compressed, and in memory it takes "
        f"{size_text(report.bytes_saved)} less."
    )
    lines += [f"Note: {note}" for note in notes]
    if held_out:
        lines.append(f"Perplexity: {before:.2f} before and {after:.2f} after, on {evaluated:,} tokens of {source}.")
    else:
        lines.append(f"Perplexity: not measured, as {source}.")
    found = {
        **dataclasses.asdict(report),
        **{key: getattr(options, key) for key in ("weights", "activations")},
        "calibration_tokens": calibrated,
        "evaluation_tokens": evaluated,
        "perplexity_before": _finite(before),
        "perplexity_after": _finite(after),
        "notes": notes,
    }
    return found, lines


def _read_unused(model: Any, names: set[str], folder: Path) -> dict[str, torch.Tensor]:
    """The tensors that the model's class does not use, such as a value head.

    They have the names that transformers gave them, as it undoes its renamings when it saves.
    """
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    conversions = model._weight_conversions or []
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if not isinstance(each, WeightRenaming)]
    reader, unused, found = _core.Reader(folder), {}, set()
    for info in reader.tensors() if names else []:
        if (loaded := rename_source_key(info.name, renamings, converters)[0]) in names:
            tensor, bitmask = _checkpoint.read(reader, info, FRAMEWORK, "cpu")
            if bitmask is not None:
                raise ValueError(f"{info.name} is packed, and the model does not use it: decompress {folder} first")
            unused[rename_source_key(info.name, renamings, [])[0]] = tensor
            found.add(loaded)
    if lost := names - found:
        raise ValueError(f"{min(lost)} would be lost: the model does not use it, and transformers renames it")
    return unused


def _compress(
    model: Any, options: argparse.Namespace, samples: Sequences, device: torch.device, visible: bool
) -> SparsifyReport:
    shared = {"refine": options.refine, "exclude": options.exclude, "progress": visible}
    if samples:
        names = ["input_ids", "decoder_input_ids"] if model.config.is_encoder_decoder else ["input_ids"]
        shared |= {"calibration": [dict.fromkeys(names, torch.tensor([s])) for s in samples], "device": device}
    if options.weights == "none":
        return sparsify(model, prune=options.sparse, **shared)
    formats = {"granularity": options.granularity, "activations": options.activations, "sparse": options.sparse}
    return quantize(model, options.weights, **formats, **shared)


def _choose_text(
    model: Any,
    folder: Path,
    options: argparse.Namespace,
    device: torch.device,
    calibration: list[Document] | None,
    evaluation: list[Document] | None,
) -> tuple[Sequences, Sequences, str]:
    """The sequences to calibrate and to evaluate on, and where the latter come from, or why there are none."""
    import transformers

    obstacle = None
    if model.main_input_name != "input_ids":
        obstacle = "the model does not take text"
    elif not any(file for pattern in _TOKENIZER_FILES for file in folder.glob(pattern)):
        obstacle = "the model has no tokenizer"
    if obstacle and calibration:
        raise ValueError(f"--calibration cannot be used, as {obstacle}: pass batches to halftile.torch.quantize")
    is_causal = model.can_generate() and not model.config.is_encoder_decoder
    obstacle = obstacle or (None if is_causal else "the model is no causal language model")
    if obstacle and evaluation:
        raise ValueError(f"--evaluate cannot be used, as {obstacle}")
    if obstacle and not calibration:
        return [], [], obstacle

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    count, length = (16, 512) if device.type == "cpu" else (128, 2048)
    count = options.samples or count
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or math.inf
    length = int(min(options.length or length, tokenizer.model_max_length, positions))

    def cut(documents: list[Document], count: int, name: object) -> Sequences:
        if sequences := _corpus.cut(documents, tokenizer, count, length):
            return sequences
        raise ValueError(f"{name} has fewer than two tokens")

    spare = 0 if obstacle or evaluation else min(-(-count // _HELD_OUT), _EVALUATED_SEQUENCES)
    samples = cut(calibration, count + spare, options.calibration) if calibration else []
    if samples and (distinct := len(set().union(*samples))) < _MIN_DISTINCT_TOKENS:
        raise ValueError(
            f"only {distinct} different tokens were taken from {options.calibration}, and fewer than "
            f"{_MIN_DISTINCT_TOKENS} can do more harm than good: give more text, or leave out --calibration"
        )
    if obstacle:
        return samples, [], obstacle
    if evaluation:
        return samples, cut(evaluation, _EVALUATED_SEQUENCES, options.evaluate), str(options.evaluate)
    if len(samples) > 1:
        held = _corpus.evenly(range(len(samples)), max(1, len(samples) * spare // (count + spare)))
        kept = [sample for index, sample in enumerate(samples) if index not in held]
        return kept, [samples[index] for index in held], f"{options.calibration} that were held out"
    from pydoc_data.topics import topics

    source = "Python's language reference"
    return samples, cut(list(topics.values()), spare, source), source


def _finite(value: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return value if value is not None and math.isfinite(value) else None


def size_text(size: int) -> str:
    units = ["B", "kB", "MB", "GB", "TB"]
    power = min((len(str(abs(size))) - 1) // 3, len(units) - 1)
    return f"{size / 1000**power:.{1 if power else 0}f} {units[power]}"
