"""Compares halftile's own times between two builds, from the JSON of their product benchmarks."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path


def read_times(paths: list[Path]) -> dict[str, float]:
    """The least microseconds of each row over the runs, as other work on a machine only ever adds time."""
    times = defaultdict(list)
    for path in paths:
        for row in json.loads(path.read_bytes())["rows"]:
            default = row["ours"][0]
            if row["family"] != "variants" and "microseconds" in default:
                name = f"{row['family']} {row['dtype']} {row['m']}x{row['n']}x{row['k']}"
                times[name].append(default["microseconds"])
    return {name: min(runs) for name, runs in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=Path, nargs="+", required=True, metavar="JSON")
    parser.add_argument("--new", type=Path, nargs="+", required=True, metavar="JSON")
    options = parser.parse_args()
    old, new = read_times(options.old), read_times(options.new)
    ratios = {name: new[name] / old[name] for name in old if name in new}
    if not ratios:
        sys.exit("the two builds' files have no timed row in common")
    for name, ratio in sorted(ratios.items(), key=lambda item: item[1]):
        print(f"{name:36}{old[name]:12.1f}{new[name]:12.1f} us {ratio - 1:+8.1%}")
    mean = statistics.geometric_mean(ratios.values())
    print(f"Time changes by {mean - 1:+.1%} in the geometric mean of {len(ratios)} rows.")
    if unmatched := old.keys() ^ new.keys():
        print(f"{len(unmatched)} rows were timed in only one build.")


if __name__ == "__main__":
    main()
