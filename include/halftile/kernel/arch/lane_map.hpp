// Where each matrix instruction keeps its operands. The emulator computes from these maps, and `halftile layout` prints
// them.
#pragma once

namespace halftile::kernel {

/// `word` counts 32-bit registers from the operand's first, and `bit` is the lowest of the field.
struct LaneField {
  int lane;
  int word;
  int bit;
};

/// d (m x n, of 32 bits) += a (m x k) · b (k x n), on inputs of 16 or 8 bits.
///
/// In a sparse instruction the four columns of a group share one field of `a`, with the first kept value in its low
/// half, and one nibble of `index`, the sparsity metadata: p | q << 2 for the kept columns p < q.
struct LaneMap {
  using Locate = LaneField (*)(int row, int col);

  const char* name;  ///< The opcode, for f16 or int8.
  int lanes;
  int m;
  int n;
  int k;
  Locate a;
  Locate b;
  Locate d;
  Locate index = nullptr;  ///< Null in a dense instruction.
  int bits = 16;           ///< Of an input.
  const char* twin = "";   ///< The opcode with the same map for bf16 or fp8.
};

namespace detail {

/// A lane holds `kRun` successive k of one row of A or one column of B, and the lane kSide further on the next run.
template <int kSide, int kRun, int kBits>
struct CdnaFields {
  static constexpr int kRuns = 64 / kSide;

  static constexpr int lane(int line, int k) { return line + kSide * (k / kRun); }
  /// The i-th element of a lane.
  static constexpr LaneField element(int lane, int i) { return {lane, i * kBits / 32, i * kBits % 32}; }

  static constexpr LaneField a(int row, int k) { return element(lane(row, k), k % kRun); }
  static constexpr LaneField kept(int row, int k) { return element(lane(row, k), k % kRun / 4 * 2); }
  static constexpr LaneField index(int row, int k) { return {lane(row, k), 0, k % kRun / 4 * 4}; }
  static constexpr LaneField b(int k, int col) { return a(col, k); }
  static constexpr LaneField d(int row, int col) {
    return {col + kSide * (row / 4 % kRuns), row % 4 + 4 * (row / 4 / kRuns), 0};
  }
};

template <int kSide, int kBits>
constexpr LaneMap mfma_map(const char* name, const char* twin) {
  constexpr int kRun = 64 / kBits;
  using Fields = CdnaFields<kSide, kRun, kBits>;
  return {name, 64, kSide, kSide, kRun * Fields::kRuns, Fields::a, Fields::b, Fields::d, nullptr, kBits, twin};
}

template <int kSide, int kBits>
constexpr LaneMap smfmac_map(const char* name, const char* twin) {
  constexpr int kRun = 128 / kBits;
  using Fields = CdnaFields<kSide, kRun, kBits>;
  return {name, 64, kSide, kSide, kRun * Fields::kRuns, Fields::kept, Fields::b, Fields::d, Fields::index, kBits, twin};
}

/// Four successive lanes share rows r and r + 8 of A and D, and one column of B. They take a word of k each in turn.
template <int kBits>
struct Sm80Fields {
  static constexpr int kPerWord = 32 / kBits;

  static constexpr LaneField b(int k, int col) {
    return {col * 4 + k / kPerWord % 4, k / kPerWord / 4, k % kPerWord * kBits};
  }
  static constexpr LaneField a(int row, int k) {
    const LaneField field = b(k, row % 8);
    return {field.lane, 2 * field.word + row / 8, field.bit};
  }
  static constexpr LaneField kept(int row, int k) { return a(row, k / 4 * 2); }
  /// With 16 bits, under selector 0; selector 1 reads two lanes further on. With 8 bits, a word is of one row.
  static constexpr LaneField index(int row, int k) {
    if (kBits == 16) return {row % 8 * 4 + k / 16, 0, row / 8 * 16 + k % 16 / 4 * 4};
    return {row % 8 * 4 + k / 32 * 2 + row / 8, 0, k % 32 / 4 * 4};
  }
  static constexpr LaneField d(int row, int col) { return {row % 8 * 4 + col / 2, row / 8 * 2 + col % 2, 0}; }

  static constexpr LaneMap dense(const char* name, const char* twin) {
    return {name, 32, 16, 8, 8 * kPerWord, a, b, d, nullptr, kBits, twin};
  }
  static constexpr LaneMap sparse(const char* name, const char* twin) {
    return {name, 32, 16, 8, 16 * kPerWord, kept, b, d, index, kBits, twin};
  }
};

}  // namespace detail

inline constexpr LaneMap kMfma16 = detail::mfma_map<16, 16>("v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16");
inline constexpr LaneMap kMfma32 = detail::mfma_map<32, 16>("v_mfma_f32_32x32x8_f16", "v_mfma_f32_32x32x8_bf16");
inline constexpr LaneMap kSmfmac16 =
    detail::smfmac_map<16, 16>("v_smfmac_f32_16x16x32_f16", "v_smfmac_f32_16x16x32_bf16");
inline constexpr LaneMap kSmfmac32 =
    detail::smfmac_map<32, 16>("v_smfmac_f32_32x32x16_f16", "v_smfmac_f32_32x32x16_bf16");
inline constexpr LaneMap kMma = detail::Sm80Fields<16>::dense("mma.m16n8k16.f16", "mma.m16n8k16.bf16");
inline constexpr LaneMap kMmaSp = detail::Sm80Fields<16>::sparse("mma.sp.m16n8k32.f16", "mma.sp.m16n8k32.bf16");

inline constexpr LaneMap kByteMfma16 = detail::mfma_map<16, 8>("v_mfma_i32_16x16x32_i8", "v_mfma_f32_16x16x32_fp8_fp8");
inline constexpr LaneMap kByteMfma32 = detail::mfma_map<32, 8>("v_mfma_i32_32x32x16_i8", "v_mfma_f32_32x32x16_fp8_fp8");
inline constexpr LaneMap kByteSmfmac16 =
    detail::smfmac_map<16, 8>("v_smfmac_i32_16x16x64_i8", "v_smfmac_f32_16x16x64_fp8_fp8");
inline constexpr LaneMap kByteSmfmac32 =
    detail::smfmac_map<32, 8>("v_smfmac_i32_32x32x32_i8", "v_smfmac_f32_32x32x32_fp8_fp8");
inline constexpr LaneMap kByteMma = detail::Sm80Fields<8>::dense("mma.m16n8k32.s8", "mma.m16n8k32.e4m3");
inline constexpr LaneMap kByteMmaSp = detail::Sm80Fields<8>::sparse("mma.sp.m16n8k64.s8", "mma.sp.m16n8k64.e4m3");

inline constexpr const LaneMap* kLaneMaps[] = {&kMfma16,       &kMfma32,       &kSmfmac16,   &kSmfmac32,
                                               &kMma,          &kMmaSp,        &kByteMfma16, &kByteMfma32,
                                               &kByteSmfmac16, &kByteSmfmac32, &kByteMma,    &kByteMmaSp};

}  // namespace halftile::kernel
