"""Draws halftile's speed-up over its peer against tokens, from the benchmarks' JSON."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

COLUMNS = 2


@dataclass(frozen=True)
class Point:
    tokens: int
    speedup: float
    limit: float | None  # The speed-up of a kernel that ran at the roofline.


@dataclass
class Panel:
    """One family and type on one device, with a line for each weight shape."""

    title: str
    lines: defaultdict[tuple[int, int], list[Point]] = field(default_factory=lambda: defaultdict(list))


def read_panels(path: Path) -> Iterator[Panel]:
    report = json.loads(path.read_text(encoding="utf-8"))
    panels: dict[str, Panel] = {}
    for row in report["rows"]:
        if row["family"] in ("matmul", "variants") or not row["peers"]:  # Plain products have no tokens.
            continue
        ours, peer = row["ours"][0], row["peers"][0]
        if "microseconds" not in ours or "microseconds" not in peer:
            continue
        title = f"{row['family']}, {row['dtype']}, over {peer['name']}\n{report['device']}"
        roofline = row.get("floor_microseconds")
        limit = peer["microseconds"] / roofline if roofline else None
        point = Point(row["n"], peer["microseconds"] / ours["microseconds"], limit)
        panels.setdefault(title, Panel(title)).lines[row["m"], row["k"]].append(point)
    yield from panels.values()


def draw(panel: Panel, axes: Axes) -> None:
    for (outputs, inputs), unsorted in panel.lines.items():
        points = sorted(unsorted, key=lambda point: point.tokens)
        tokens = [point.tokens for point in points]
        (line,) = axes.plot(tokens, [point.speedup for point in points], marker="o", label=f"{outputs}x{inputs}")
        limits = [point.limit or float("nan") for point in points]
        axes.plot(tokens, limits, linestyle=":", linewidth=1, color=line.get_color())
    axes.plot([], [], linestyle=":", linewidth=1, color="gray", label="at the roofline")
    axes.axhline(1, color="black", linewidth=0.8)
    ticks = sorted({point.tokens for points in panel.lines.values() for point in points})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.set_title(panel.title, fontsize="medium", parse_math=False)
    axes.set(xlabel="tokens", ylabel="speed-up")
    axes.grid(alpha=0.3)
    axes.legend(title="weight", fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="files that a benchmark wrote with --json")
    parser.add_argument("--output", type=Path, required=True, help="an .svg, .png or .pdf file")
    arguments = parser.parse_args()
    panels: list[Panel] = []
    for path in arguments.reports:
        try:
            panels += read_panels(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {path} as a benchmark's report: {error}")
    if not panels:
        parser.error("no layer in these reports has a time for both halftile and a peer")

    columns = min(len(panels), COLUMNS)
    rows = -(-len(panels) // columns)
    figure = plt.figure(figsize=(6 * columns, 4 * rows), layout="constrained")
    for index, panel in enumerate(panels, start=1):
        draw(panel, figure.add_subplot(rows, columns, index))
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
