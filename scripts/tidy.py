"""Runs clang-tidy on the C++ sources of a build folder, skipping those that are recorded as clean.

A source's fingerprint covers its flags, its text, that of each project header that it includes, .clang-tidy and
clang-tidy's version. It leaves out the system's headers and the checkout's path, so that it holds in any clone.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIG = ROOT / ".clang-tidy"
RECORD = ROOT / ".ci" / "tidy-clean.txt"
TIDY = "clang-tidy-22"
SCANNER = "clang-scan-deps-22"


@dataclass(frozen=True)
class Source:
    path: str
    #: The path, without what differs between clones.
    name: str
    fingerprint: str


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def portable(text: str, build: Path) -> str:
    """Drops the folders' paths, and the hash of a path that halftile_add_kernels puts in a file's name."""
    text = text.replace(str(build), "BUILD").replace(f"{ROOT}/", "").replace(str(ROOT), ".")
    return re.sub(r"-[0-9a-f]{6}(?=\.\w+\.cpp)", "", text)


def is_ours(path: Path, build: Path) -> bool:
    in_checkout = path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / ".cache")
    return in_checkout or path.is_relative_to(build)


def files_read(commands: list[dict[str, str]]) -> dict[str, set[Path]]:
    """For each source, all the files that clang reads to compile it."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(commands, database)
        database.flush()
        rules = output_of(SCANNER, f"-compilation-database={database.name}", "-format=make")
    found: dict[str, set[Path]] = {}
    for rule in rules.replace("\\\n", " ").splitlines():
        files = shlex.split(rule)[1:]
        found.setdefault(files[0], set()).update(Path(file).resolve() for file in files)
    return found


def find_sources(build: Path) -> list[Source]:
    commands = json.loads((build / "compile_commands.json").read_text())
    commands = [entry for entry in commands if entry["file"].endswith(".cpp") and is_ours(Path(entry["file"]), build)]
    # The further lines of the version name the host's processor.
    version = next(line for line in output_of(TIDY, "--version").splitlines() if "version" in line)
    sources = []
    for path, files in files_read(commands).items():
        parts = [version, CONFIG.read_text()]
        # A source may be compiled more than once. The compiler's path and the system's folders differ between machines.
        parts += [re.sub(r"^\S+| -isystem \S+", "", entry["command"]) for entry in commands if entry["file"] == path]
        parts += [f"{file}\n{file.read_text()}" for file in files if is_ours(file, build)]
        digest = hashlib.sha256("\0".join(sorted(portable(part, build) for part in parts)).encode())
        sources.append(Source(path, portable(path, build), digest.hexdigest()[:16]))
    if missed := {entry["file"] for entry in commands} - {source.path for source in sources}:
        sys.exit(f"{SCANNER} did not report on {sorted(missed)}")
    return sorted(sources, key=lambda source: source.name)


def is_clean(source: Source, build: Path) -> bool:
    command = [TIDY, "--quiet", f"-p={build}", f"--config-file={CONFIG}", source.path]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--all", action="store_true", help="skip no source")
    parser.add_argument("--record", action="store_true", help=f"write the clean sources to {RECORD.name}")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    sources = find_sources(build)
    recorded = set() if arguments.all else {line.split()[0] for line in RECORD.read_text().splitlines()}
    changed = [source for source in sources if source.fingerprint not in recorded]
    print(f"clang-tidy: checking {len(changed)} of {len(sources)} sources", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: is_clean(source, build), changed))
    failed = [source for source, clean in zip(changed, verdicts, strict=True) if not clean]
    if arguments.record:
        RECORD.write_text("".join(f"{s.fingerprint} {s.name}\n" for s in sources if s not in failed))
    if failed:
        sys.exit("clang-tidy found faults in " + ", ".join(source.name for source in failed))


if __name__ == "__main__":
    main()
