// The instructions of Huawei's compiler, whose operands are packed into words, as calls of the emulator's built-ins.
// The compiler's own device library shows where each operand lies.
#include <dlfcn.h>

#include <iostream>

#include "ascend/kernel/arguments.hpp"

namespace halftile::ascend {
namespace {

using Word = std::uint64_t;

constexpr int bits(Word word, int first, int count) {
  return static_cast<int>(word >> first & ((Word{1} << count) - 1));
}

/// Calls an instruction of one source with its repeats, its strides between blocks and those between repeats.
template <class Instruction>
void unary(Word x, const Instruction& instruction) {
  instruction(bits(x, 56, 8), bits(x, 0, 16), bits(x, 16, 16), bits(x, 32, 8) | bits(x, 52, 4) << 8, bits(x, 40, 12));
}

template <class Convert, class To, class From>
void convert(const Convert& instruction, To* to, From* from, Word x) {
  unary(x, [&](auto... rest) { instruction(to, from, rest...); });
}

template <class T>
void load_l1(T* to, T* from, Word x, Word y) {
  copy_gm_to_cbuf_multi_nd2nz_b16(to, from, bits(x, 0, 4), bits(x, 4, 12), bits(x, 16, 16), bits(x, 32, 16),
                                  bits(x, 48, 16), bits(y, 0, 16), bits(y, 16, 16), bits(y, 32, 16), bits(y, 48, 16));
}

template <class Load>
void load_image(const Load& load, half* to, half* from, Word x, Word y) {
  load(to, from, bits(x, 0, 16), bits(x, 16, 16), bits(x, 32, 16), bits(x, 48, 16), bits(y, 0, 6), bits(y, 6, 6),
       bits(y, 12, 8), bits(y, 20, 8), bits(y, 28, 8), bits(y, 36, 8), bits(y, 44, 1), bits(y, 45, 1), bits(y, 46, 1),
       bits(y, 47, 1), bits(y, 48, 16));
}

void load_fractals(half* to, half* from, Word x, Word transpose, Word mode) {
  load_cbuf_to_cb(to, from, bits(x, 0, 16), bits(x, 16, 8), bits(x, 24, 16), bits(x, 44, 16), bits(x, 40, 4),
                  transpose != 0, static_cast<addr_cal_mode_t>(mode));
}

template <class T>
void multiply(float* c, T* a, T* b, Word x) {
  mad(c, a, b, bits(x, 0, 12), bits(x, 12, 12), bits(x, 24, 12), bits(x, 55, 2), bits(x, 61, 1), bits(x, 62, 1),
      bits(x, 63, 1));
}

template <auto kCopy>
void copy(void* to, void* from, Word x, Word gaps) {
  // The library pads to the end of a block. The emulator puts NaN there, which is stricter.
  kCopy(to, from, bits(x, 0, 4), bits(x, 4, 12), bits(x, 16, 21), bits(x, 48, 6), 0, gaps & UINT32_MAX, gaps >> 32,
        Site::caller());
}

/// MLIR's descriptor of a buffer with one dimension.
struct Memref {
  void* allocated;
  void* data;
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::int64_t stride = 1;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
extern "C" {
// LLVM calls this to pass a bf16 around, and GCC 12 lacks it. It is returned in the low bits of a float register.
float __truncsfbf2(float x) { return kernel::bit_cast<float>(std::uint32_t{kernel::from_float<bfloat16_t>(x).bits}); }

void _mlir_ciface_local_memory(Memref* memory) { *memory = {nullptr, nullptr, 0, kL1Bytes}; }
Word hir_get_block_idx() { return get_block_idx(); }
Word hir_get_sub_block_idx() { return get_subblockid(); }
void hir_set_ffts_base_addr() { set_ffts_base_addr(0); }
void hir_set_mask_norm() { set_mask_norm(); }
void hir_set_flag(pipe_t from, pipe_t to, event_t id) { set_flag(from, to, id); }
void hir_wait_flag(pipe_t from, pipe_t to, event_t id) { wait_flag(from, to, id); }
void hir_pipe_barrier(pipe_t pipe) { pipe_barrier(pipe); }
void hir_sync_block_set(pipe_t from, pipe_t /*to*/, int id) { ffts_cross_core_sync(from, kPeersMessage | id << 8); }
void hir_sync_block_wait(pipe_t /*from*/, pipe_t /*to*/, int id) { wait_flag_dev(id); }

void hivm_SET_FLAG_IMM(pipe_t from, pipe_t to, event_t id) { set_flag(from, to, id); }
void hivm_SET_FLAG_REG(pipe_t from, pipe_t to, event_t id) { set_flag(from, to, id); }
void hivm_WAIT_FLAG_IMM(pipe_t from, pipe_t to, event_t id) { wait_flag(from, to, id); }
void hivm_WAIT_FLAG_REG(pipe_t from, pipe_t to, event_t id) { wait_flag(from, to, id); }
void hivm_BARRIER(pipe_t pipe) { pipe_barrier(pipe); }
Word hivm_GET_CTRL() { return get_ctrl(); }
void hivm_SET_CTRL(Word x) { set_ctrl(x); }
Word hivm_SBITSET0(Word x, int bit) { return sbitset0(x, bit); }
Word hivm_SBITSET1(Word x, int bit) { return sbitset1(x, bit); }
void hivm_MOVEMASK(int word, Word x) { emulated::recording().registers.mask[word] = x; }
void hivm_SET_FMATRIX(Word x) { set_fmatrix(x); }
void hivm_SET_FMATRIX_B(Word x) { set_fmatrix_b(x); }
void hivm_SET_ND_PARA(Word x) { set_nd_para(x); }
void hivm_SET_MOV_PAD_VAL(Word /*x*/) {}

void hivm_MOV_OUT_TO_L1_MULTI_ND2NZ_f16(half* to, half* from, Word x, Word y) { load_l1(to, from, x, y); }
void hivm_MOV_OUT_TO_L1_MULTI_ND2NZ_bf16(bfloat16_t* to, bfloat16_t* from, Word x, Word y) { load_l1(to, from, x, y); }
void hivm_LOAD_L1_TO_L0A_3DV2_f16(half* to, half* from, Word x, Word y) { load_image(img2colv2_cbuf_to_ca, to, from, x, y); }
void hivm_LOAD_L1_TO_L0B_3DV2_f16(half* to, half* from, Word x, Word y) { load_image(img2colv2_cbuf_to_cb, to, from, x, y); }
void hivm_LOAD_L1_TO_L0B_2D_V220_f16_addr(half* to, half* from, Word x, Word y, Word z) { load_fractals(to, from, x, y, z); }
void hivm_LOAD_L1_TO_L0B_2D_V220_bf16_addr(half* to, half* from, Word x, Word y, Word z) { load_fractals(to, from, x, y, z); }
void hivm_MAD_f162f32(float* c, half* a, half* b, Word x) { multiply(c, a, b, x); }
void hivm_MAD_bf162f32(float* c, bfloat16_t* a, bfloat16_t* b, Word x) { multiply(c, a, b, x); }
void hivm_FIX_L0C_TO_OUT_f32(float* to, float* from, Word x, Word y) {
  copy_matrix_cc_to_gm(to, from, bits(x, 0, 4), bits(x, 4, 12), bits(x, 16, 16), x >> 32, bits(y, 0, 16), bits(y, 32, 2),
                       static_cast<QuantMode_t>(bits(y, 34, 5)), bits(y, 39, 3), bits(y, 42, 1), bits(y, 43, 1));
}

void hivm_MOV_OUT_TO_UB_ALIGN_b16_V220(void* to, void* from, Word x, Word y) { copy<copy_gm_to_ubuf_align_b16>(to, from, x, y); }
void hivm_MOV_OUT_TO_UB_ALIGN_b32_V220(void* to, void* from, Word x, Word y) { copy<copy_gm_to_ubuf_align_b16>(to, from, x, y); }
void hivm_MOV_UB_TO_OUT_ALIGN_b16_V220(void* to, void* from, Word x, Word y) { copy<copy_ubuf_to_gm_align_b16>(to, from, x, y); }
void hivm_VCONV_f162f32_v220(float* to, half* from, Word x) { convert(vconv_f162f32, to, from, x); }
void hivm_VCONV_bf162f32_v220(float* to, bfloat16_t* from, Word x) { convert(vconv_bf162f32, to, from, x); }
void hivm_VCONV_f322f16r_v220(half* to, float* from, Word x) { convert(vconv_f322f16r, to, from, x); }
void hivm_VCONV_f322bf16r_v220(bfloat16_t* to, float* from, Word x) { convert(vconv_f322bf16r, to, from, x); }
void hivm_MOVEV_f32(float* to, float value, Word x) { unary(x, [&](auto... rest) { vector_dup(to, value, rest...); }); }
void hivm_VMULS_f32(float* to, float* from, float by, Word x) { unary(x, [&](auto... rest) { vmuls(to, from, by, rest...); }); }
void hivm_VRELU_f32(float* to, float* from, Word x) { unary(x, [&](auto... rest) { vrelu(to, from, rest...); }); }
void hivm_VBRCB_b32(std::uint32_t* to, std::uint32_t* from, Word x) {
  unary(x, [&](int repeats, int to_block, int, int to_repeat, int) { vbrcb(to, from, to_block, to_repeat, repeats); });
}
void hivm_VADD_f32(float* to, float* a, float* b, Word x) {
  vadd(to, a, b, bits(x, 56, 8), bits(x, 0, 8), bits(x, 8, 8), bits(x, 16, 8), bits(x, 24, 8), bits(x, 32, 8), bits(x, 40, 8));
}
// clang-format on
// NOLINTEND(readability-identifier-naming)

/// Runs the product in a shared library on the workspace, A, B, X, the bias and D. Returns its number of instructions,
/// or prints a bug and returns 0.
std::size_t run_product(const char* path, void* const* data, const std::size_t* bytes) try {
  // Lazily, as the device library names many instructions that it never reaches here.
  void* library = dlopen(path, RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(dlerror());
  std::vector<emulated::Region> regions;
  std::vector<Memref> arrays;
  for (int i = 0; i < 6; ++i) {
    regions.push_back({data[i], bytes[i], i == 0 || i == 5});
    arrays.push_back({data[i], data[i]});
  }
  const auto entry = [&](const char* name) {
    using Entry = void(Word, Memref*, Memref*, Memref*, Memref*, Memref*, Memref*, Memref*, int, int, int);
    return [all = arrays.data(), function = reinterpret_cast<Entry*>(dlsym(library, name))] {
      // The compiler counts on these, which the program that makes its machine code would have to set.
      set_atomic_none();
      set_l1_3d_size(0);
      function(0, all, all, all + 1, all + 2, all + 3, all + 4, all + 5, 1, 1, 1);
    };
  };
  const auto programs =
      emulated::record(1, entry("_mlir_ciface_product_mix_aic"), entry("_mlir_ciface_product_mix_aiv"));
  emulated::run(programs, regions);
  return programs[0].size() + programs[1].size() + programs[2].size();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 0;
}
}

}  // namespace halftile::ascend
