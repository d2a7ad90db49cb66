"""Checks the Hopper kernels' machine code for two faults that tests seldom show: check_hopper_code.py OBJECT...

ptxas may serialise a main loop, which only costs speed. And it may reuse the metadata register of a `wgmma.sp` that is
still in flight, which gives wrong results now and then.
"""

import importlib.metadata
import os
import re
import subprocess
import sys

INSTRUCTION = re.compile(
    r"/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<guard>@\S+ )?(?P<opcode>[A-Z][\w.]*) ?(?P<operands>.*?) ?;"
)
METADATA = re.compile(r"R(\d+)(, 0x[01])?(, gsb0)?$")


def disassemble(path):
    """Yields each kernel's name and instructions."""
    (tool,) = (file.locate() for file in importlib.metadata.files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")
    environment = {**os.environ, "NVDISASM_PATH": str(tool.parent)}
    text = subprocess.run([tool, "-sass", path], check=True, capture_output=True, text=True, env=environment).stdout
    for part in text.split("Function : ")[1:]:
        yield (
            re.search(r"(Tiled|Streaming|Batched)KernelILi\d+", part)[0].replace("ILi", " "),
            list(INSTRUCTION.finditer(part)),
        )


def written_registers(instruction):
    first = re.match(r"(?:U?P\w+, )?R(\d+)\b", instruction["operands"])
    opcode = instruction["opcode"]
    if first is None or "GMMA" in opcode or opcode.startswith(("ISETP", "UISETP", "FSETP", "R2UR", "BAR")):
        return range(0)
    count = 4 if ".128" in opcode else 2 if re.search(r"\.64|\.WIDE|^CS2R$", opcode) else 1
    return range(int(first[1]), int(first[1]) + count)


def overwrites(code, start):
    """Follows every path from a sparse instruction to the wait for its group, and yields what writes its metadata."""
    register = int(METADATA.search(code[start]["operands"])[1])
    paths, seen = [(start, 0)], set()
    while paths:
        index, commits = state = paths.pop()
        if state in seen:
            continue
        seen.add(state)
        guard, opcode, operands = code[index].group("guard", "opcode", "operands")
        if opcode.startswith("WARPGROUP.DEPBAR") and commits > int(operands.split()[-1], 16):
            continue
        if register in written_registers(code[index]):
            yield code[index][0]
        commits = min(commits + ("GMMA" in opcode and operands.endswith("gsb0")), 2)
        if opcode.startswith("BRA"):
            paths.append((int(operands.split()[-1], 16) // 16, commits))
        if guard or "," in operands or not opcode.startswith(("BRA", "EXIT")):
            paths.append((index + 1, commits))


def is_serialised(code):
    """Then each instruction is a group of its own, and nothing is left in flight."""
    ends_group = all(one["operands"].endswith("gsb0") for one in code if "GMMA" in one["opcode"])
    return ends_group and all(one["operands"].endswith("0x0") for one in code if one["opcode"] == "WARPGROUP.DEPBAR.LE")


def main():
    faults, sparse = [], 0
    for path in sys.argv[1:]:
        for name, code in disassemble(path):
            if is_serialised(code):
                faults.append(f"{name} is serialised")
            for index, instruction in enumerate(code):
                if "GMMA.SP" in instruction["opcode"]:
                    sparse += 1
                    faults += [f"{name} overwrites metadata in flight: {line}" for line in overwrites(code, index)]
    print(*faults, f"Checked {sparse} sparse instructions", sep="\n")
    return 1 if faults or sparse == 0 else 0


if __name__ == "__main__":
    sys.exit(main())
