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

/// d (m x n, f32) += a (m x k) · b (k x n), on 16-bit inputs.
///
/// In a sparse instruction the four columns of a group share one word of `a`, with the first kept value in its low
/// half, and one nibble of `index`, the sparsity metadata: p | q << 2 for the kept columns p < q.
struct LaneMap {
  using Locate = LaneField (*)(int row, int col);

  const char* name;  ///< The opcode, for f16.
  int lanes;
  int m;
  int n;
  int k;
  Locate a;
  Locate b;
  Locate d;
  Locate index = nullptr;  ///< Null in a dense instruction.
};

namespace detail {

/// The i-th 16-bit element of a lane.
constexpr LaneField element(int lane, int i) { return {lane, i / 2, i % 2 * 16}; }

/// A lane holds `kRun` successive k of one row of A or one column of B, and the lane kSide further on the next run.
template <int kSide, int kRun>
struct CdnaFields {
  static constexpr int kRuns = 64 / kSide;

  static constexpr int lane(int line, int k) { return line + kSide * (k / kRun); }

  static constexpr LaneField a(int row, int k) { return element(lane(row, k), k % kRun); }
  static constexpr LaneField kept(int row, int k) { return {lane(row, k), k % kRun / 4, 0}; }
  static constexpr LaneField index(int row, int k) { return {lane(row, k), 0, k % kRun / 4 * 4}; }
  static constexpr LaneField b(int k, int col) { return a(col, k); }
  static constexpr LaneField d(int row, int col) {
    return {col + kSide * (row / 4 % kRuns), row % 4 + 4 * (row / 4 / kRuns), 0};
  }
};

template <int kSide>
constexpr LaneMap mfma_map(const char* name) {
  using Fields = CdnaFields<kSide, 4>;
  return {name, 64, kSide, kSide, 4 * Fields::kRuns, Fields::a, Fields::b, Fields::d};
}

template <int kSide>
constexpr LaneMap smfmac_map(const char* name) {
  using Fields = CdnaFields<kSide, 8>;
  return {name, 64, kSide, kSide, 8 * Fields::kRuns, Fields::kept, Fields::b, Fields::d, Fields::index};
}

/// Four successive lanes share rows r and r + 8 of A and D, and one column of B.
struct Sm80Fields {
  static constexpr LaneField a(int row, int k) { return {row % 8 * 4 + k / 2 % 4, row / 8 + k / 8 * 2, k % 2 * 16}; }
  static constexpr LaneField kept(int row, int k) { return a(row, k / 4 * 2); }
  /// Under selector 0. Selector 1 reads two lanes further on.
  static constexpr LaneField index(int row, int k) { return {row % 8 * 4 + k / 16, 0, row / 8 * 16 + k % 16 / 4 * 4}; }
  static constexpr LaneField b(int k, int col) { return {col * 4 + k / 2 % 4, k / 8, k % 2 * 16}; }
  static constexpr LaneField d(int row, int col) { return {row % 8 * 4 + col / 2, row / 8 * 2 + col % 2, 0}; }

  static constexpr LaneMap dense(const char* name) { return {name, 32, 16, 8, 16, a, b, d}; }
  static constexpr LaneMap sparse(const char* name) { return {name, 32, 16, 8, 32, kept, b, d, index}; }
};

}  // namespace detail

inline constexpr LaneMap kMfma16 = detail::mfma_map<16>("v_mfma_f32_16x16x16_f16");
inline constexpr LaneMap kMfma32 = detail::mfma_map<32>("v_mfma_f32_32x32x8_f16");
inline constexpr LaneMap kSmfmac16 = detail::smfmac_map<16>("v_smfmac_f32_16x16x32_f16");
inline constexpr LaneMap kSmfmac32 = detail::smfmac_map<32>("v_smfmac_f32_32x32x16_f16");
inline constexpr LaneMap kMma = detail::Sm80Fields::dense("mma.m16n8k16.f16");
inline constexpr LaneMap kMmaSp = detail::Sm80Fields::sparse("mma.sp.m16n8k32.f16");

inline constexpr const LaneMap* kLaneMaps[] = {&kMfma16, &kMfma32, &kSmfmac16, &kSmfmac32, &kMma, &kMmaSp};

}  // namespace halftile::kernel
