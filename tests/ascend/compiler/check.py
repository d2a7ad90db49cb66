"""Runs products that Huawei's compiler generates on the Ascend emulator, and compares them with NumPy's.

Neither those kernels nor the device library that they call were written for the emulator. So they come out right only
if it reads their instructions and layouts as the compiler's authors meant them.

Usage: check.py <the ascendnpuir package> <the programs of LLVM and MLIR 19> <the library of instructions.cpp>
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from product import Product

PRODUCTS = [
    Product(128, 128, 1024, 256, "f16", column_major_a=False, column_major_b=False, bias_by_row=False),
    Product(64, 256, 512, 256, "bf16", column_major_a=True, column_major_b=True, bias_by_row=True),
    Product(50, 80, 216, 72, "bf16", column_major_a=False, column_major_b=False, bias_by_row=True),
    Product(48, 96, 256, 64, "f16", column_major_a=False, column_major_b=True, bias_by_row=False),
    Product(36, 48, 120, 40, "f16", column_major_a=True, column_major_b=False, bias_by_row=True),
]
PIPES = {"S": 0, "V": 1, "M": 2, "MTE1": 3, "MTE2": 4, "MTE3": 5, "ALL": 6, "FIX": 10}
COMPILE = """--target=Ascend910B1 --enable-hfusion-compile --enable-hivm-compile --enable-triton-kernel-compile
--enable-auto-multi-buffer --mlir-disable-threading --mlir-print-ir-after=convert-hivm-to-std
--mlir-print-ir-module-scope"""
LOWER = """--expand-strided-metadata --lower-affine --arith-expand --convert-scf-to-cf --finalize-memref-to-llvm
--convert-func-to-llvm --convert-to-llvm --reconcile-unrealized-casts"""

package, llvm, instructions = (Path(argument).resolve() for argument in sys.argv[1:])


def tool(name, *arguments, text=None):
    return subprocess.run([llvm / name, *arguments], input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def compile_for_the_chip(product, folder):
    """The compiler's last IR. It then fails, as the package lacks the program that makes machine code."""
    (folder / "product.mlir").write_text(product.mlir())
    command = [package / "bin/bishengir-compile", "product.mlir", *COMPILE.split(), "-o", "unused"]
    log = subprocess.run(command, cwd=folder, text=True, capture_output=True, check=False).stderr
    if "Cannot find hivmc" not in log:
        sys.exit(log)
    last = log.rpartition("// -----// IR Dump")[2].partition("\n")[2]
    return last[: last.rindex("\n}\n")]


def as_standard_mlir(ir):
    """The IR without Huawei's own dialect: each of its operations becomes a call of instructions.cpp."""
    lines = []
    declarations = {"func.func private @local_memory() -> memref<?xi8> attributes {llvm.emit_c_interface}"}
    for number, line in enumerate(re.sub(r", #hivm.address_space<\w+>", "", ir).splitlines()):
        if line.startswith("module"):
            lines.append("module {")
        elif "func.func" in line:
            bare = re.sub(r" \{(hacc|tt)\.[^{}]*\}(?=[,)])", "", line)
            lines.append(re.sub(r" attributes \{.*\}", " attributes {llvm.emit_c_interface}", bare))
        elif match := re.match(r"\s*(%\w+) = hivm.hir.pointer_cast\((%\w+)\) : (.*)", line):
            lines += [
                f"%memory{number} = func.call @local_memory() : () -> memref<?xi8>",
                f"%offset{number} = arith.index_cast {match[2]} : i64 to index",
                f"{match[1]} = memref.view %memory{number}[%offset{number}][] : memref<?xi8> to {match[3]}",
            ]
        elif match := re.match(r"\s*(%\w+ = )?hivm.hir.(\w+)(.*)", line):
            operands = []
            for pipe, constant, value in re.findall(r"PIPE_(\w+)|(?:EVENT_ID|flag = )(\d+)|(%\w+)\]", match[3]):
                operands.append(value or f"%operand{number}_{len(operands)}")
                if not value:
                    lines.append(f"{operands[-1]} = arith.constant {PIPES.get(pipe, constant)} : i64")
            types = f"({', '.join(['i64'] * len(operands))}) -> {'i64' if match[1] else '()'}"
            lines.append(f"{match[1] or ''}func.call @hir_{match[2]}({', '.join(operands)}) : {types}")
            declarations.add(f"func.func private @hir_{match[2]}{types}")
        else:
            lines.append(line)
    return "\n".join([*lines, *declarations, "}"])


def library_routines(ir, core):
    """Those that one kind of core calls, with its instructions as functions of instructions.cpp."""
    names = re.findall(rf"func.func private @(\w+).*func_core_type<{core.upper()}>", ir)
    functions = [f"-func=_mlir_ciface_{name}" for name in names]
    routines = tool("llvm-extract", "--recursive", "-S", *functions, package / f"lib/meta_op.{core}.bc", "-o", "-")
    of_the_chip = r'^target .*$| addrspace\(\d\)|"target-(cpu|features)"="[^"]*"| immarg'
    # The emulator's reports are exceptions, which must pass through these functions.
    routines = re.sub(of_the_chip, "", routines, flags=re.M).replace("nounwind", "uwtable")
    return re.sub(r"@llvm\.(hivm\.[\w.]+)", lambda match: "@" + match[1].replace(".", "_"), routines)


def compile_for_the_host(ir, folder):
    kernels = tool(
        "mlir-translate", "--mlir-to-llvmir", text=tool("mlir-opt", *LOWER.split(), text=as_standard_mlir(ir))
    )
    objects = []
    for text in (kernels, library_routines(ir, "aic"), library_routines(ir, "aiv")):
        objects.append(folder / f"{len(objects)}.o")
        flags = ["-O0", "-mtriple=x86_64-linux-gnu", "-relocation-model=pic", "-filetype=obj"]
        tool("llc", *flags, "-o", objects[-1], text=text)
    subprocess.run(["g++", "-shared", *objects, "-o", folder / "product.so"], check=True)
    return folder / "product.so"


def check(product, run_product, folder):
    library = compile_for_the_host(compile_for_the_chip(product, folder), folder)
    dtype = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}[product.dtype]
    random = np.random.default_rng(product.m)
    m, n, k = product.m, product.n, product.k
    # With multiples of 1/4, f32 sums are exact in any order, so the result is known to the bit.
    shapes = [(m, k), (k, n), (m, n), (m, 1) if product.bias_by_row else (1, n)]
    a, b, x, bias = (random.integers(-20, 21, shape) / 4 for shape in shapes)
    d = np.full((m, n), np.nan, dtype)
    arrays = [
        np.empty(m * n, np.float32),
        a.astype(dtype, "F" if product.column_major_a else "C"),
        b.astype(dtype, "F" if product.column_major_b else "C"),
        x.astype(dtype),
        bias.astype(np.float32),
        d,
    ]
    data = (ctypes.c_void_p * 6)(*(array.ctypes.data for array in arrays))
    count = run_product(bytes(library), data, (ctypes.c_size_t * 6)(*(array.nbytes for array in arrays)))
    wrong = np.count_nonzero(d != np.maximum(a @ b / 2 + x + bias, 0).astype(dtype))
    print(f"{product}: {count} instructions, {wrong} wrong results", flush=True)
    return count > 0 and wrong == 0


def main():
    run_product = ctypes.CDLL(instructions, ctypes.RTLD_GLOBAL).run_product
    with tempfile.TemporaryDirectory() as scratch:
        passed = [check(product, run_product, Path(tempfile.mkdtemp(dir=scratch))) for product in PRODUCTS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
