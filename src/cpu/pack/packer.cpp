// Prunes, packs and unpacks, a cell at a time, so that row- and column-major matrices both stay in the cache.
#include "cpu/pack/packer.hpp"

#include <algorithm>
#include <mutex>

#include "core/types.hpp"
#include "cpu/pack/packing.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

using kernel::ceil_div;

/// Where a cell lies in the matrix and in the packing.
struct Place {
  std::int64_t row;
  std::int64_t group;
  std::int64_t index;
};

/// Calls `body(place, Bits{})` for each cell, where Bits is the unsigned integer as wide as an element.
template <class Body>
void for_each_cell(std::int64_t rows, std::int64_t cols, DType dtype, const Context& context, const Body& body) {
  constexpr std::int64_t kCellsPerTask = 64;
  constexpr double kNanosecondsPerCell = 500;
  const std::int64_t panel_cells = ceil_div(cols, kCellCols);
  const std::int64_t cells = ceil_div(rows, kPanelRows) * panel_cells;
  const Team team(context, static_cast<double>(cells) * kNanosecondsPerCell);
  with_float_bits(dtype, "the CPU's 2:4 packing", [&](auto zero) {
    team.for_each(ceil_div(cells, kCellsPerTask), [&](std::int64_t task, int /*worker*/) {
      for (std::int64_t index = task * kCellsPerTask; index < std::min(cells, (task + 1) * kCellsPerTask); ++index) {
        body(Place{index / panel_cells * kPanelRows, index % panel_cells * kCellGroups, index}, zero);
      }
    });
  });
}

template <class Bits>
void prune_cell(const PruneProblem problem, Place place) {
  const std::int64_t end_row = std::min(place.row + kPanelRows, problem.weight.rows);
  const std::int64_t end_group = std::min(place.group + kCellGroups, ceil_div(problem.weight.cols, 4));
  for (std::int64_t row = place.row; row < end_row; ++row) {
    for (std::int64_t group = place.group; group < end_group; ++group) prune_group<Bits>(problem, row, group);
  }
}

template <class Bits>
std::optional<std::int64_t> first_invalid_in_cell(const SparseSource source, Place place) {
  for (std::int64_t row = place.row; row < place.row + kPanelRows; ++row) {
    for (std::int64_t group = place.group; group < place.group + kCellGroups; ++group) {
      if (!read_group<Bits>(source, row, group).valid) return row * source.groups() + group;
    }
  }
  return std::nullopt;
}

template <class Bits>
void pack_cell(const SparseSource source, Place place, Cell<Bits>& cell) {
  for (int row = 0; row < kPanelRows; ++row) {
    std::uint32_t metadata = 0;
    for (int g = 0; g < kCellGroups; ++g) {
      const Group<Bits> group = read_group<Bits>(source, place.row + row, place.group + g);
      cell.values[g][value_index(source.values.dtype, row, 0)] = group.first;
      cell.values[g][value_index(source.values.dtype, row, 1)] = group.second;
      metadata |= ((group.metadata & 3) | group.metadata >> 2 << kSecondKeptShift) << (2 * g);
    }
    cell.metadata[row] = metadata;
  }
}

template <class Bits>
void unpack_cell(const Cell<Bits>& cell, Place place, const SparseTarget target) {
  const auto read = [&](int row, int g) {
    const std::uint32_t metadata = cell.metadata[row] >> (2 * g);
    return Group<Bits>{cell.values[g][value_index(target.values.dtype, row, 0)],
                       cell.values[g][value_index(target.values.dtype, row, 1)],
                       (metadata & 3) | (metadata >> kSecondKeptShift & 3) << 2};
  };
  for (int row = 0; row < kPanelRows && place.row + row < target.rows(); ++row) {
    for (int g = 0; g < kCellGroups && place.group + g < target.groups(); g += 2) {
      write_groups<Bits>(target, place.row + row, (place.group + g) / 2, {read(row, g), read(row, g + 1)});
    }
  }
}

/// As `unpack_cell`, for a whole cell of a dense matrix with contiguous rows: it clears each row and scatters the kept
/// values over it, without a branch.
template <class Bits>
void expand_cell(const Cell<Bits>& cell, Place place, const MatrixView dense) {
  const int to_second = value_index(dense.dtype, 0, 1);
  for (int row = 0; row < kPanelRows && place.row + row < dense.rows; ++row) {
    Bits* const out = kernel::address<Bits>(dense, place.row + row, 4 * place.group);
    const int first = value_index(dense.dtype, row, 0);
    const std::uint32_t metadata = cell.metadata[row];
    std::fill_n(out, kCellCols, Bits{0});
#pragma GCC unroll 8
    for (int g = 0; g < kCellGroups; ++g) {
      Bits* const group = out + 4 * g;
      group[metadata >> (2 * g) & 3] = cell.values[g][first];
      group[metadata >> (2 * g + kSecondKeptShift) & 3] = cell.values[g][first + to_second];
    }
  }
}

class CpuPacker final : public Packer {
 public:
  void prune(const PruneProblem& problem, const Context& context) const override {
    for_each_cell(problem.weight.rows, problem.weight.cols, problem.weight.dtype, context,
                  [&]<class Bits>(Place place, Bits) { prune_cell<Bits>(problem, place); });
  }

  [[nodiscard]] std::optional<std::int64_t> first_invalid_group(const SparseSource& source,
                                                                const Context& context) const override {
    std::optional<std::int64_t> first;
    std::mutex mutex;
    for_each_cell(source.rows(), source.cols, source.values.dtype, context, [&]<class Bits>(Place place, Bits) {
      if (const auto invalid = first_invalid_in_cell<Bits>(source, place)) {
        const std::scoped_lock lock(mutex);
        first = std::min(*invalid, first.value_or(*invalid));
      }
    });
    return first;
  }

  [[nodiscard]] std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType dtype) const override {
    if (!is_standard_float(dtype)) fail_no_code_for(dtype, "the CPU's 2:4 packing");
    return ceil_div(rows, kPanelRows) * panel_bytes(cols, dtype);
  }

  void pack(const SparseSource& source, std::byte* packed, const Context& context) const override {
    for_each_cell(source.rows(), source.cols, source.values.dtype, context, [&]<class Bits>(Place place, Bits) {
      pack_cell(source, place, reinterpret_cast<Cell<Bits>*>(packed)[place.index]);
    });
  }

  void unpack(const SparseView& sparse, const SparseTarget& target, const Context& context) const override {
    const bool dense_rows = target.bitmask.data == nullptr && target.values.col_stride == 1;
    for_each_cell(sparse.rows, sparse.cols, sparse.dtype, context, [&]<class Bits>(Place place, Bits) {
      const auto& cell = static_cast<const Cell<Bits>*>(sparse.data)[place.index];
      if (dense_rows && 4 * place.group + kCellCols <= sparse.cols) return expand_cell(cell, place, target.values);
      unpack_cell(cell, place, target);
    });
  }
};

}  // namespace

std::unique_ptr<Packer> make_packer() { return std::make_unique<CpuPacker>(); }

}  // namespace halftile::detail::cpu
