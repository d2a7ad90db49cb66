// Pruning, packing and unpacking on a GPU.
#include <cstdint>

#include <halftile/kernel/packing.hpp>

#include "core/types.hpp"
#include "gpu/backend/parts.hpp"
#include "gpu/pack/expand.hpp"
#include "gpu/pack/find_least.hpp"
#include "gpu/pack/for_each.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

using detail::SparseSource;
using detail::SparseTarget;
using kernel::detail::Packing;
using ValueBits = kernel::detail::OperandElement::Bits;
using Group = detail::Group<ValueBits>;
using StripValues = kernel::Chunk<ValueBits>;

/// Where one strip of a packed matrix lies.
struct StripOffsets {
  HALFTILE_DEVICE StripOffsets(std::int64_t cols, std::int64_t row, std::int64_t strip) {
    const std::int64_t col = strip * Packing::kStripCols;
    const std::int64_t block =
        (row / Packing::kSide * Packing::blocks_across(cols) + col / Packing::kSide) * Packing::kBlockBytes;
    values = block + Packing::values_offset(row % Packing::kSide, col % Packing::kSide);
    metadata = block + Packing::metadata_offset(row % Packing::kSide, col % Packing::kSide);
  }

  std::int64_t values;
  std::int64_t metadata;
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

  HALFTILE_DEVICE std::int64_t operator()(std::int64_t row, std::int64_t group) const {
    return detail::read_group<ValueBits>(source, row, group).valid ? -1 : row * source.groups() + group;
  }
};

struct PackStrip {
  SparseSource source;
  std::byte* packed;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t index) const {
    StripValues values;
    unsigned metadata = 0;
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Group group = detail::read_group<ValueBits>(source, row, 4 * index + i);
      values.items[2 * i] = group.first;
      values.items[2 * i + 1] = group.second;
      metadata |= group.metadata << (4 * i);
    }
    const StripOffsets strip(source.cols, row, index);
    *reinterpret_cast<StripValues*>(packed + strip.values) = values;
    *reinterpret_cast<std::uint16_t*>(packed + strip.metadata) = static_cast<std::uint16_t>(metadata);
  }
};

struct UnpackPair {
  const std::byte* packed;
  SparseTarget target;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t pair) const {
    const StripOffsets strip(target.cols, row, pair / 2);
    const auto* values = reinterpret_cast<const ValueBits*>(packed + strip.values) + 4 * (pair % 2);
    const auto metadata = static_cast<unsigned>(packed[strip.metadata + pair % 2]);
    const Group groups[2] = {{values[0], values[1], metadata & 15}, {values[2], values[3], metadata >> 4}};
    detail::write_groups(target, row, pair, groups);
  }
};

class Packer final : public detail::Packer {
 public:
  Packer(const detail::Runtime& runtime, const Chip& chip) : runtime_(runtime), chip_(chip) {}

  void prune(const detail::PruneProblem& problem, const Context& context) const override {
    const std::int64_t groups = ceil_div(problem.weight.cols, 4);
    detail::with_float_bits(problem.weight.dtype, "pruning", [&]<class Bits>(Bits /*zero*/) {
      run(problem.weight.rows, groups, PruneGroup<Bits>{problem}, context);
    });
  }

  [[nodiscard]] std::optional<std::int64_t> first_invalid_group(const SparseSource& source,
                                                                const Context& context) const override {
    return find_least(runtime_, source.rows(), source.groups(), CheckGroup{source}, context.stream);
  }

  [[nodiscard]] std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType dtype) const override {
    detail::require_type(dtype, {DType::f16, DType::bf16}, "the GPU's 2:4 packing");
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

  const detail::Runtime& runtime_;
  Chip chip_;
};

}  // namespace

std::unique_ptr<detail::Packer> make_packer(const detail::Runtime& runtime, const Chip& chip) {
  return std::make_unique<Packer>(runtime, chip);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
