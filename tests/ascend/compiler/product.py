"""D = relu(A·B / 2 + X + bias) for one tile, in the MLIR that Huawei's compiler takes."""

from dataclasses import dataclass


@dataclass
class Product:
    m: int
    n: int
    k: int
    step: int
    dtype: str
    column_major_a: bool
    column_major_b: bool
    bias_by_row: bool

    def mlir(self):
        m, n, k, step, dtype = self.m, self.n, self.k, self.step, self.dtype
        wide, narrow = f"tensor<{m}x{n}xf32>", f"tensor<{m}x{n}x{dtype}>"
        result = f"memref<{m}x{n}x{dtype}, strided<[{n}, 1]>>"
        arrays = ", ".join(f"%{name}_in: memref<?x{dtype}>" for name in "abx")
        grid = ", ".join(f"%grid{index}: i32" for index in range(6))
        bias = m if self.bias_by_row else n
        if self.column_major_a:
            a = self.load("a", [step, m], [m, 1], "%k_m") + self.transpose("a", m, step)
        else:
            a = self.load("a", [m, step], [k, 1], "%k")
        if self.column_major_b:
            b = self.load("b", [n, step], [k, 1], "%k") + self.transpose("b", step, n)
        else:
            b = self.load("b", [step, n], [n, 1], "%k_n")
        factors = f"%a{'_t' * self.column_major_a}, %b{'_t' * self.column_major_b}"
        return f"""
func.func @product(%lock: memref<?xi8>, %workspace: memref<?xi8>, {arrays}, %bias_in: memref<?xf32>,
                   %d_in: memref<?x{dtype}>, {grid})
    attributes {{global_kernel = "local", mix_mode = "mix", SyncBlockLockArgIdx = 0, WorkspaceArgIdx = 1}} {{
  {" ".join(f"%c{size} = arith.constant {size} : index" for size in {0, m, n, k, step})}
  %zero = arith.constant 0.0 : f32
  %half = arith.constant 0.5 : f32
  %empty = tensor.empty() : {wide}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {wide}) -> {wide}
  %halves = linalg.fill ins(%half : f32) outs(%empty : {wide}) -> {wide}
  %sums = scf.for %k = %c0 to %c{k} step %c{step} iter_args(%before = %zeros) -> {wide} {{
    %k_m = arith.muli %k, %c{m} : index
    %k_n = arith.muli %k, %c{n} : index
    {a} {b}
    %after = linalg.matmul ins({factors} : tensor<{m}x{step}x{dtype}>, tensor<{step}x{n}x{dtype}>)
                           outs(%before : {wide}) -> {wide}
    scf.yield %after : {wide}
  }}
  {self.load("x", [m, n], [n, 1], "%c0")} {self.load("bias", [bias], [1], "%c0", "f32")}
  %biases = linalg.broadcast ins(%bias : tensor<{bias}xf32>) outs(%empty : {wide})
                             dimensions = [{int(self.bias_by_row)}]
  %addend = arith.extf %x : {narrow} to {wide}
  %scaled = arith.mulf %sums, %halves : {wide}
  %added = arith.addf %scaled, %addend : {wide}
  %biased = arith.addf %added, %biases : {wide}
  %active = hfusion.elemwise_unary {{fun = #hfusion.unary_fn<relu>}} ins(%biased : {wide}) outs(%empty : {wide})
            -> {wide}
  %rounded = arith.truncf %active : {wide} to {narrow}
  %d = memref.reinterpret_cast %d_in to offset: [0], sizes: [{m}, {n}], strides: [{n}, 1]
       : memref<?x{dtype}> to {result}
  bufferization.materialize_in_destination %rounded in writable %d : ({narrow}, {result}) -> ()
  return
}}"""

    def load(self, name, sizes, strides, offset, dtype=None):
        dtype = dtype or self.dtype
        shape = "x".join(map(str, [*sizes, dtype]))
        view = f"memref<{shape}, strided<{strides}, offset: ?>>"
        return f"""
    %{name}_view = memref.reinterpret_cast %{name}_in to offset: [{offset}], sizes: {sizes}, strides: {strides}
                   : memref<?x{dtype}> to {view}
    %{name}_copy = memref.alloc() : memref<{shape}>
    memref.copy %{name}_view, %{name}_copy : {view} to memref<{shape}>
    %{name} = bufferization.to_tensor %{name}_copy restrict writable : memref<{shape}>"""

    def transpose(self, name, rows, cols):
        result = f"tensor<{rows}x{cols}x{self.dtype}>"
        return f"""
    %{name}_empty = tensor.empty() : {result}
    %{name}_t = linalg.transpose ins(%{name} : tensor<{cols}x{rows}x{self.dtype}>) outs(%{name}_empty : {result})
                permutation = [1, 0]"""
