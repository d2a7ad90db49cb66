"""`halftile quantize`: its arguments, its output folder and its report. `torch/_job.py` does the work on the model."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import _corpus

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_EXPLANATION = """\
Writes a folder that halftile and transformers both load, and prints the size and the perplexity before and after.
A FILE is plain text or JSON Lines. Without --calibration, weights are rounded to the nearest and pruned by magnitude.

Example: halftile quantize HuggingFaceTB/SmolLM2-135M-Instruct smol-int4 --calibration chats.jsonl"""


class _Interrupted(BaseException):
    """Its argument is the signal."""


def main(program: Path, arguments: list[str]) -> int:
    """`program` is the C++ command. Returns the exit status."""
    options = _parse(arguments)
    try:
        with _interruptible():
            report, text = _run(program, options)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A path need not be UTF-8.
        print(json.dumps(report, indent=2) if options.json else text, flush=True)
    except _Interrupted as interrupted:
        signal.signal(interrupted.args[0], signal.SIG_DFL)
        signal.raise_signal(interrupted.args[0])  # So that a calling shell stops too.
    except Exception as error:  # PyTorch, transformers and the Hub have many kinds of their own.
        print(f"halftile: {str(error) or type(error).__name__}", file=sys.stderr)
    else:
        return 0
    return 1


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "halftile quantize",
        usage="%(prog)s MODEL OUT [OPTIONS]",
        description="Quantise or prune a Hugging Face model",
        epilog=_EXPLANATION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, or its name on the Hub; it is never changed")
    add("output", metavar="OUT", help="the new folder; it appears only once it is whole")
    add("--weights", choices=["int4", "int8", "fp8", "none"], help="by default int4; none only prunes")
    add("--activations", choices=["int8", "fp8"], help="quantise each layer's input too; implies the same --weights")
    add("--granularity", type=_granularity, metavar="G", help="row, tensor, a group's length, or 128x128")
    add("--sparse", type=_share, nargs="?", const=1.0, default=0.0, metavar="SHARE", help="prune all or a share to 2:4")
    add("--exclude", action="append", default=[], metavar="PATTERN", help="leave these layers alone; may be repeated")
    add("--calibration", type=Path, metavar="FILE", help="text like that which the model will meet")
    add("--refine", type=_at_least(0), default=0, metavar="STEPS", help="then train each block for so many steps")
    add("--evaluate", type=Path, metavar="FILE", help="text for the perplexity; by default, some of the calibration's")
    add("--samples", type=_at_least(1), metavar="N", help="sequences to calibrate on: 128 on a GPU, 16 on the CPU")
    add("--length", type=_at_least(8), metavar="N", help="tokens in each: 2048 on a GPU, 512 on the CPU")
    add("--device", help="where to work, one block at a time; by default the first GPU, or else the CPU")
    add("--dry-run", action="store_true", help="check the output, texts and options, and write nothing")
    add("--force", action="store_true", help="replace the model in OUT; the other files of a folder are kept")
    add("--json", action="store_true", help="print the report as JSON")
    options = parser.parse_args(arguments)
    options.weights = options.weights or options.activations or "int4"
    if options.activations not in (None, options.weights):
        parser.error(f"--activations {options.activations} needs --weights {options.activations}")
    if options.weights == "none" and (options.granularity or not options.sparse):
        parser.error("--weights none needs --sparse, and takes no --granularity")
    if options.refine and not options.calibration:
        parser.error("--refine needs --calibration")
    return options


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.5")


def _granularity(text: str) -> str | int | tuple[int, ...]:
    if text in ("row", "tensor"):
        return text
    sides = tuple(map(_at_least(1), text.split("x", 1)))
    return sides if len(sides) > 1 else sides[0]


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """A signal becomes an exception, so that the unfinished output is removed on the way out."""

    def interrupt(number: int, _: object) -> None:
        for each in _SIGNALS:  # A second one must not cut the removal short.
            signal.signal(each, signal.SIG_IGN)
        raise _Interrupted(number)

    before = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        for number, handler in before.items():
            if handler != signal.SIG_IGN:  # Under nohup, it stays ignored.
                signal.signal(number, interrupt)
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run(program: Path, options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
        raise RuntimeError("quantize needs PyTorch and transformers: install halftile with its extra [transformers]")
    texts = [path and _corpus.read_documents(path) for path in (options.calibration, options.evaluate)]
    from .torch import _job

    folder, output = _job.fetch(options.model), Path(options.output)
    place = [program, "place", "--json", *(["--force"] if options.force else [])]
    placed = _call([*place, "--", folder, options.output])
    for path in filter(None, (options.calibration, options.evaluate)):
        if any(path.samefile(folder / name) for name in placed["copied_files"]):
            raise ValueError(f"{path} lies in the model's folder, and would be copied to {output}: move it elsewhere")
    notes = _job.preview(folder, options, *texts)
    found: dict[str, Any] = {"notes": notes}
    lines = [*(f"Note: {note}" for note in notes), f"Dry run: would write {options.output}."]
    if not options.dry_run:
        for note in notes:  # The work may take hours, and this may be a reason to stop it.
            print(f"halftile: note: {note}", file=sys.stderr, flush=True)
        # It is made before the work, to learn early if nothing can be written there.
        with tempfile.TemporaryDirectory("", ".halftile-partial-", output if output.is_dir() else output.parent) as new:
            found, lines = _job.run(folder, Path(new), options, *texts)
            placed = _call([*place, f"--from={new}", "--", folder, options.output])
        sizes = (_job.size_text(placed[key]) for key in ("output_bytes", "input_bytes"))
        lines.append("Wrote {}, with {} of tensors in place of {}.".format(options.output, *sizes))
    text = placed.pop("text") + "\n".join(lines)
    return {"input": options.model, "output": options.output, "written": not options.dry_run, **found, **placed}, text


def _call(command: list[Any]) -> dict[str, Any]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace") as process:
        try:
            report, error = process.communicate()
        except _Interrupted:
            process.terminate()  # It leaves the output as it was, or whole.
            process.communicate()
            raise
    if process.returncode:
        raise RuntimeError(error.strip().removeprefix("halftile: ") or f"{command[0]} ended with {process.returncode}")
    found: dict[str, Any] = json.loads(report)
    return found
