"""Checks the AMD machine code, which no test can run: check_hip_code.py LLVM_BIN MODULE CHIP... [--example FILE...]"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SHARED_BYTES = 64 * 1024
MATMUL = re.compile(
    r"Tile<(?P<tile>[\d, ]+)>, \S+::(?P<policy>SparseMfma|Mfma)<\S+::(?P<type>Half|BFloat16), (?P<side>\d+)>"
)
# The activations' type decides the instruction.
QUANTIZED = re.compile(
    r"Quantized(?P<kernel>Matmul|Factors)<\S+Tile<(?P<tile>[\d, ]+)>, \S+Mfma<(?:\(\S+\)(?P<code>\d+), )?"
    r"(?:\S+::)?(?P<type>Half|BFloat16|Float8|signed char), (?P<side>\d+), (?P<sparse>true|false)>"
)


# A kernel's name holds the number of its ByteFunction.
PACKED = ["sad_u8", "sad_hi_u8", "msad_u8", "qsad_pk_u16_u8", "mqsad_pk_u16_u8", "dot4_u32_u8", "dot4c?_i32_i8"]
PACKED += ["dot2c?_f32_f16", "cvt_pk_u8_f32", "cvt_pk_u8_f32"]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_kernels(llvm, code_object):
    """Each kernel's demangled name, its metadata, and the count of each opcode and each 32-bit constant."""
    code = {}
    for symbol, body in re.findall(
        r"^\w+ <(\S+)>:\n((?:\t.*\n)*)", output_of(llvm / "llvm-objdump", "-d", code_object), re.MULTILINE
    ):
        code[symbol] = Counter(re.findall(r"^\t(\w+)", body, re.MULTILINE) + re.findall(r"\b0x\w{8}\b", body))
    notes = output_of(llvm / "llvm-readelf", "--notes", code_object)
    records = [dict(re.findall(r"^ *\.(\w+): +(\S+)$", part, re.MULTILINE)) for part in notes.split("\n  - ")[1:]]
    records = [record for record in records if "symbol" in record]
    symbols = [record["symbol"].removesuffix(".kd") for record in records]
    names = output_of(llvm / "llvm-cxxfilt", *symbols).splitlines()
    return [(name, record, code[symbol]) for name, record, symbol in zip(names, records, symbols, strict=True)]


def expected_opcode(chip, sparse, element, side):
    depth = 256 // side
    if chip in ("gfx908", "gfx90a"):
        if element == "signed char":
            return f"v_mfma_i32_{side}x{side}x{depth}i8"
        if element == "BFloat16" and chip == "gfx908":
            return f"v_mfma_f32_{side}x{side}x{depth // 2}bf16"
        return f"v_mfma_f32_{side}x{side}x{depth}{'bf16_1k' if element == 'BFloat16' else 'f16'}"
    sums, kind, depth = {
        "Half": ("f32", "f16", depth),
        "BFloat16": ("f32", "bf16", depth),
        "Float8": ("f32", "fp8_fp8", 2 * depth),
        "signed char": ("i32", "i8", 2 * depth),
    }[element]
    return f"v_{'smfmac' if sparse else 'mfma'}_{sums}_{side}x{side}x{2 * depth if sparse else depth}_{kind}"


def resource_faults(chip, record):
    for field in ("sgpr_spill_count", "vgpr_spill_count", "private_segment_fixed_size"):
        if int(record[field]) != 0:
            yield f"{field} is {record[field]}"
    waves_per_simd = -(-int(record["max_flat_workgroup_size"]) // 256)
    if int(record["vgpr_count"]) * waves_per_simd > (256 if chip == "gfx908" else 512):
        yield f"{record['vgpr_count']} registers do not fit {waves_per_simd} waves on a SIMD"


def main_loop_faults(chip, match, sparse, code):
    rows, cols, depth, waves_down, waves_across, _, waves_along = map(int, match["tile"].split(","))
    side = int(match["side"])
    opcode = expected_opcode(chip, sparse, match["type"], side)
    # Exactly one step of K: fewer would mean that part of the product was compiled away.
    step = int(re.search(r"x\d+x(\d+)", opcode)[1])
    wanted = {opcode: rows * cols * depth // (waves_down * waves_across * waves_along * side * side * step)}
    found = {name: count for name, count in code.items() if "mfma" in name}
    if found != wanted:
        yield f"has {found}, not {wanted}"
    for name in ("global_load_dwordx4", "ds_read_b128", "s_barrier"):
        if name not in code:
            yield f"has no {name}"
    if any(name.startswith("flat_") for name in code):
        yield "has flat memory accesses, which stall those of shared memory"


def matmul_faults(chip, match, record, code):
    rows, cols, depth, _, _, stages, _ = map(int, match["tile"].split(","))
    sparse = match["policy"] == "SparseMfma"
    yield from main_loop_faults(chip, match, sparse, code)
    shared = int(record["group_segment_fixed_size"]) + stages * depth * (rows * (9 / 8 if sparse else 2) + 2 * cols)
    if shared > SHARED_BYTES:
        yield f"needs {shared} bytes of shared memory"


def packed_faults(chip, kernels):
    wanted = {rf"MapKernel<\(\S+\){number},": opcode for number, opcode in enumerate(PACKED)}
    wanted |= {r"MatchKernel<\d+, false>": "qsad_pk_u16_u8", r"MatchKernel<\d+, true>": "mqsad_pk_u16_u8"}
    for kernel, opcode in wanted.items():
        if opcode.startswith("dot2") and chip in ("gfx908", "gfx90a"):
            continue  # There it flushes subnormals, and is not used.
        found = [
            any(re.match(f"v_{opcode}", op) for op in code) for name, _, code in kernels if re.search(kernel, name)
        ]
        if not found or not all(found):
            yield f"{chip}: {kernel} has no v_{opcode}"


def nan_faults(chip, kernels):
    """A reduction's NaN has fixed bits, which the chip must not get to choose."""
    extremes = [code for name, _, code in kernels if re.search(r"ReduceKernel<\S+Extreme", name)]
    if not extremes or any(re.match(r"v_cvt_\w*f16_f32", op) for code in extremes for op in code):
        yield f"{chip}: min and max are missing, or leave an f16 NaN to the chip's conversion"
    sums = [code for name, _, code in kernels if re.search(r"ReduceKernel<\S+FloatSum|WholeSum<", name)]
    if not sums or not all("0x7fc00000" in code for code in sums):
        yield f"{chip}: float sums are missing, or do not write the canonical NaN"


def chip_faults(llvm, chip, code_objects):
    kernels = [kernel for code_object in code_objects for kernel in read_kernels(llvm, code_object)]
    policies = set()
    quantized = set()
    for name, record, code in kernels:
        faults = list(resource_faults(chip, record))
        if match := MATMUL.search(name):
            policies.add(match.group("policy", "type", "side"))
            faults += matmul_faults(chip, match, record, code)
        if match := QUANTIZED.search(name):
            quantized.add(match.group("kernel", "code", "type", "side", "sparse"))
            faults += main_loop_faults(chip, match, match["sparse"] == "true", code)
        if "ExpandKernel" in name and not (code["global_store_dwordx4"] >= 8 and code["global_load_dwordx2"] >= 8):
            faults.append("does not load 8 bytes and store 16 for each of its eight rows")
        yield from (f"{chip}: {name}: {fault}" for fault in faults)
    yield from packed_faults(chip, kernels)
    yield from nan_faults(chip, kernels)
    if len(policies) != 8:
        yield f"{chip}: has only {sorted(policies)}, not both sizes of both instructions for both types"
    if len(quantized) != 2 * 2 * 16:
        yield f"{chip}: has {len(quantized)} quantised kernels, not single and batched in both sizes for 16 formats"
    registers = max(int(record["vgpr_count"]) for _, record, _ in kernels)
    print(f"{chip}: {len(kernels)} kernels, at most {registers} vector registers")


def example_faults(llvm, code_object):
    found = [(name, code["v_mfma_f32_16x16x16_f16"]) for name, _, code in read_kernels(llvm, code_object)]
    if found != [("mfma_16x16x16", 1)]:
        yield f"{code_object}: has {found}, not one C kernel with one instruction"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llvm", type=Path)
    parser.add_argument("module", type=Path)
    parser.add_argument("chips", nargs="+")
    parser.add_argument("--example", nargs="*", default=[], type=Path)
    arguments = parser.parse_args()
    faults = [fault for path in arguments.example for fault in example_faults(arguments.llvm, path)]
    with tempfile.TemporaryDirectory() as folder:
        # This writes a code object for each chip and source beside its input.
        output_of(arguments.llvm / "llvm-objdump", "--offloading", shutil.copy(arguments.module, folder))
        for chip in arguments.chips:
            faults += chip_faults(arguments.llvm, chip, sorted(Path(folder).glob(f"*{chip}")))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
