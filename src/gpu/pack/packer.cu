// Pruning, packing and unpacking on a GPU.
#include <cstdint>

#include <halftile/kernel/packing.hpp>

#include "gpu/pack/expand.hpp"
#include "gpu/pack/for_each.hpp"
#include "gpu/target.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

using detail::SparseSource;
using detail::SparseTarget;
using kernel::detail::Packing;
using Group = detail::Group<std::uint16_t>;
using StripValues = kernel::Chunk<std::uint16_t>;

/// Where one strip of a packed matrix lies.
struct Strip {
  HALFTILE_DEVICE Strip(std::int64_t cols, std::int64_t row, std::int64_t strip) {
    const std::int64_t col = strip * Packing::kStripCols;
    const std::int64_t block =
        (row / Packing::kSide * Packing::blocks_across(cols) + col / Packing::kSide) * Packing::kBlockBytes;
    values = block + Packing::values_offset(row % Packing::kSide, col % Packing::kSide);
    positions = block + Packing::positions_offset(row % Packing::kSide, col % Packing::kSide);
  }

  std::int64_t values;
  std::int64_t positions;
};

template <class Bits>
struct PruneGroup {
  detail::PruneProblem problem;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t group) const {
    detail::prune_group<Bits>(problem, row, group);
  }
};

struct CheckGroup {
  SparseSource source;
  std::uint64_t* first_invalid;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t group) const {
    if (detail::read_group<std::uint16_t>(source, row, group).valid) return;
    // In an unpruned matrix every group is invalid; looking first spares nearly all of their atomics.
    const std::uint64_t index = row * source.groups() + group;
    if (index < kernel::atomic_load(first_invalid)) kernel::atomic_min(first_invalid, index);
  }
};

struct PackStrip {
  SparseSource source;
  std::byte* packed;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t index) const {
    StripValues values;
    unsigned positions = 0;
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Group group = detail::read_group<std::uint16_t>(source, row, 4 * index + i);
      values.items[2 * i] = group.first;
      values.items[2 * i + 1] = group.second;
      positions |= group.positions << (4 * i);
    }
    const Strip strip(source.cols, row, index);
    *reinterpret_cast<StripValues*>(packed + strip.values) = values;
    *reinterpret_cast<std::uint16_t*>(packed + strip.positions) = static_cast<std::uint16_t>(positions);
  }
};

struct UnpackPair {
  const std::byte* packed;
  SparseTarget target;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t pair) const {
    const Strip strip(target.cols, row, pair / 2);
    const auto* values = reinterpret_cast<const std::uint16_t*>(packed + strip.values) + 4 * (pair % 2);
    const auto positions = static_cast<unsigned>(packed[strip.positions + pair % 2]);
    const Group groups[2] = {{values[0], values[1], positions & 15}, {values[2], values[3], positions >> 4}};
    detail::write_groups(target, row, pair, groups);
  }
};

class Packer final : public detail::Packer {
 public:
  Packer(const Runtime& runtime, const Chip& chip) : runtime_(runtime), chip_(chip) {}

  void prune(const detail::PruneProblem& problem, const Context& context) const override {
    const std::int64_t groups = ceil_div(problem.weight.cols, 4);
    if (problem.weight.dtype == DType::f32) {
      run(problem.weight.rows, groups, PruneGroup<std::uint32_t>{problem}, context);
    } else {
      run(problem.weight.rows, groups, PruneGroup<std::uint16_t>{problem}, context);
    }
  }

  [[nodiscard]] std::optional<std::int64_t> first_invalid_group(const SparseSource& source,
                                                                const Context& context) const override {
    std::int64_t first = -1;  // The largest value, as the kernel's unsigned word.
    runtime_.as_current(context.stream, [&] {
      const detail::Scratch word(runtime_, sizeof(first), {.stream = context.stream});
      runtime_.copy(word.data(), &first, sizeof(first), context.stream);
      run(source.rows(), source.groups(), CheckGroup{source, reinterpret_cast<std::uint64_t*>(word.data())}, context);
      runtime_.copy(&first, word.data(), sizeof(first), context.stream);
    });
    return first < 0 ? std::nullopt : std::optional(first);
  }

  [[nodiscard]] std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType /*dtype*/) const override {
    return Packing::blocks_down(rows) * Packing::blocks_across(cols) * Packing::kBlockBytes;
  }

  void pack(const SparseSource& source, std::byte* packed, const Context& context) const override {
    run(Packing::blocks_down(source.rows()) * Packing::kSide,
        Packing::blocks_across(source.cols) * Packing::kSide / Packing::kStripCols, PackStrip{source, packed}, context);
  }

  void unpack(const SparseView& sparse, const SparseTarget& target, const Context& context) const override {
    const auto* packed = static_cast<const std::byte*>(sparse.data);
    if (target.bitmask.data != nullptr || !ExpandKernel::takes(target.values)) {
      return run(sparse.rows, ceil_div(sparse.cols, 8), UnpackPair{packed, target}, context);
    }
    const ExpandKernel expand(packed, target.values);
    runtime_.as_current(context.stream, [&] { kernel::launch_early(expand, expand.grid(chip_), context.stream); });
  }

 private:
  template <class Body>
  void run(std::int64_t rows, std::int64_t cols, const Body& body, const Context& context) const {
    runtime_.as_current(context.stream, [&] { for_each(rows, cols, body, context.stream); });
  }

  const Runtime& runtime_;
  Chip chip_;
};

}  // namespace

std::unique_ptr<detail::Packer> make_packer(const Runtime& runtime, const Chip& chip) {
  return std::make_unique<Packer>(runtime, chip);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
