"""Draws the time of one weight against tokens in each quantised format, with the peers and the roofline."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

#: Microseconds by tokens, for each line of one format.
Panel = defaultdict[str, dict[int, float]]

COLUMNS = 4
STYLES = {"halftile": "C0o-", "cuBLASLt": "C1s-", "cuSPARSELt": "C2^-", "Humming": "C3v-", "roofline": "k:"}
#: The families that the formats of bench/python/quantized.py are peers of.
FAMILIES = {"int4": ["int4", "sparse-int4"], "fp8": ["fp8xfp8"]}


def read_panels(path: Path, weight: str) -> dict[str, Panel]:
    panels: dict[str, Panel] = {}
    for row in json.loads(path.read_text(encoding="utf-8"))["rows"]:
        if f"{row['m']}x{row['k']}" != weight or not row["peers"]:
            continue
        panel = panels.setdefault(row["family"], defaultdict(dict))
        panel["roofline"][row["n"]] = row["floor_microseconds"]
        for entry in row["ours"] + row["peers"]:
            if entry["name"] in STYLES and "microseconds" in entry:
                panel[entry["name"]][row["n"]] = entry["microseconds"]
    return panels


def add_humming(panels: dict[str, Panel], path: Path, weight: str) -> None:
    for record in json.loads(path.read_text(encoding="utf-8")):
        rounds = record["microseconds"].get("Humming")
        for family in FAMILIES.get(record["format"], []):
            if rounds and record["shape"] == weight and family in panels:
                panels[family]["Humming"][record["tokens"]] = statistics.median(rounds)


def draw(family: str, panel: Panel, axes: Axes) -> None:
    for name, style in STYLES.items():
        if name in panel:
            axes.loglog(*zip(*sorted(panel[name].items()), strict=True), style, label=name, markersize=3)
    ticks = [1, 4, 16, 64, 256, 1024, 4096]
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set_yticks([10, 30, 100, 300, 1000], ["10", "30", "100", "300", "1000"])
    axes.minorticks_off()
    axes.set_title(family, fontsize="medium", parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the GPU benchmark's JSON, with --families quantized")
    parser.add_argument("--humming", type=Path, help="the JSON of bench/python/quantized.py")
    parser.add_argument("--weight", default="14336x4096", metavar="OUTxIN")
    parser.add_argument("--output", type=Path, required=True, help="an .svg, .png or .pdf file")
    arguments = parser.parse_args()
    try:
        panels = read_panels(arguments.report, arguments.weight)
        if arguments.humming:
            add_humming(panels, arguments.humming, arguments.weight)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the reports: {error}")
    if not panels:
        parser.error(f"the report has no layer of {arguments.weight} with a peer")

    rows = -(-len(panels) // COLUMNS)
    plt.rcParams["svg.fonttype"] = "none"
    figure, grid = plt.subplots(rows, COLUMNS, figsize=(13, 2.8 * rows), sharex=True, sharey=True, layout="constrained")
    for (family, panel), axes in zip(panels.items(), grid.flat, strict=False):
        draw(family, panel, axes)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.supxlabel(f"tokens, with a weight of {arguments.weight}", parse_math=False)
    figure.supylabel("microseconds")
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
