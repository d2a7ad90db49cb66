// Every matrix instruction, from its lane map. Products are added in f32, in the order of k. That is exact for
// int8, as one instruction's sum is at most 2^20.
#include <array>
#include <limits>
#include <vector>

#include <halftile/kernel/arch/float8.hpp>

#include "core/types.hpp"
#include "gpu/emulator/block.hpp"
#include "gpu/emulator/bug.hpp"

namespace halftile::emulator::detail {
namespace {

using kernel::LaneField;
using kernel::LaneMap;

/// CDNA3's e4m3 has an exponent bias of 8, and its one NaN where -0 would be.
float from_fnuz(std::uint8_t byte) {
  if (byte == 0x80) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = byte >> 3 & 15;
  const int steps = exponent == 0 ? byte & 7 : (8 + (byte & 7)) << (exponent - 1);
  return static_cast<float>(byte < 0x80 ? steps : -steps) * 0x1p-10F;
}

/// The registers of a wave, by the elements that they hold.
class Wave {
 public:
  explicit Wave(std::span<void* const> lanes) : lanes_(lanes), map_(*lane(0).map), dtype_(lane(0).dtype) {
    if (map_.bits == 16) {
      halftile::detail::require_type(dtype_, {DType::f16, DType::bf16}, map_.name);
    } else {
      halftile::detail::require_type(dtype_, {DType::int8, DType::fp8}, map_.name);
    }
  }

  [[nodiscard]] const LaneMap& map() const { return map_; }

  [[nodiscard]] float a(int row, int k, int half = 0) const {
    const LaneField field = map_.a(row, k);
    return to_float(lane(field.lane).a[field.word] >> (field.bit + map_.bits * half));
  }

  [[nodiscard]] float b(int k, int col) const {
    const LaneField field = map_.b(k, col);
    return to_float(lane(field.lane).b[field.word] >> field.bit);
  }

  void add_to_d(int row, int col, float sum) const {
    const LaneField field = map_.d(row, col);
    void* d = lane(field.lane).d;
    if (dtype_ == DType::int8) {
      static_cast<std::uint32_t*>(d)[field.word] += static_cast<std::int32_t>(sum);  // It wraps, as on a chip.
    } else {
      static_cast<float*>(d)[field.word] += sum;
    }
  }

  /// The kept columns, from the sparsity metadata, of the group that starts at k.
  [[nodiscard]] std::array<int, 2> kept_columns(int row, int k) const {
    const LaneField field = map_.index(row, k);
    const int holder = field.lane + lane(0).index_lane_shift;
    const auto nibble = static_cast<int>(lane(holder).index >> field.bit & 15);
    if (nibble % 4 >= nibble / 4) {
      report_bug("lane ", holder, " gives ", map_.name, " the positions ", nibble % 4, " and ", nibble / 4,
                 " in the index at bit ", field.bit, ", but the first must be less than the second");
    }
    return {nibble % 4, nibble / 4};
  }

 private:
  [[nodiscard]] const MatrixOperands& lane(int index) const { return *static_cast<MatrixOperands*>(lanes_[index]); }

  [[nodiscard]] float to_float(std::uint32_t word) const {
    if (dtype_ == DType::f16) return kernel::unpack_pair<kernel::Half>(word, 0);
    if (dtype_ == DType::bf16) return kernel::unpack_pair<kernel::BFloat16>(word, 0);
    if (dtype_ == DType::int8) return static_cast<std::int8_t>(word);
    const auto byte = static_cast<std::uint8_t>(word);
    return map_.lanes == wave_lanes(Architecture::cdna3) ? from_fnuz(byte) : kernel::to_float(kernel::Float8{byte});
  }

  std::span<void* const> lanes_;
  const LaneMap& map_;
  DType dtype_;
};

void execute(std::span<void* const> lanes) {
  const Wave wave(lanes);
  const LaneMap& map = wave.map();
  const int cols = map.n;
  std::vector<float> b;
  b.reserve(static_cast<std::size_t>(map.k) * cols);
  for (int k = 0; k < map.k; ++k) {
    for (int col = 0; col < cols; ++col) b.push_back(wave.b(k, col));
  }
  std::vector<float> acc(cols);
  const auto add = [&](float a, int k) {
    for (int col = 0; col < cols; ++col) acc[col] += a * b[k * cols + col];
  };
  for (int row = 0; row < map.m; ++row) {
    std::fill(acc.begin(), acc.end(), 0.0F);
    if (map.index == nullptr) {
      for (int k = 0; k < map.k; ++k) add(wave.a(row, k), k);
    } else {
      for (int k = 0; k < map.k; k += 4) {
        const auto [first, second] = wave.kept_columns(row, k);
        add(wave.a(row, k, 0), k + first);
        add(wave.a(row, k, 1), k + second);
      }
    }
    for (int col = 0; col < cols; ++col) wave.add_to_d(row, col, acc[col]);
  }
  if (Counts* counts = Block::current().grid().counts) ++counts->matrix_instructions;
}

}  // namespace

void multiply(MatrixOperands operands, Site site) { wave_instruction(operands.map->name, execute, &operands, site); }

}  // namespace halftile::emulator::detail
