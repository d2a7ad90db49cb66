// Builds the portable kernel for every type, layout and tile, as a family.
#include <tuple>
#include <type_traits>

#include <halftile/kernel/matmul.hpp>

#include "gpu/dispatch.hpp"
#include "gpu/grid_parts.hpp"
#include "gpu/portable_plan.hpp"
#include "gpu/target.hpp"

#if defined(HALFTILE_CDNA)
#include "gpu/cdna_tiles.hpp"
#else
#include "gpu/sm80_tiles.hpp"
#endif

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

/// Calls `body` with a value of each type in a tuple.
template <class Tuple, class Body>
void for_each_type(Body body) {
  std::apply([&](auto... values) { (body(values), ...); }, Tuple{});
}

template <class Kernels>
class PortableFamily final : public Family {
 public:
  explicit PortableFamily(const Chip& chip) : chip_(chip) {}

  [[nodiscard]] std::string_view name() const override { return Kernels::kName; }

  [[nodiscard]] bool reads_whole_chunks() const override { return true; }

  void propose(const Problem& problem, const Offer& offer) const override {
    const auto propose_tile = [&]<class Tile>(Tile) {
      propose_portable(chip_, problem, {Tile::kM, Tile::kN, Tile::kK, Tile::kStages}, offer);
    };
    if (problem.sparse) {
      for_each_type<typename Kernels::SparseTiles>(propose_tile);
    } else {
      for_each_type<typename Kernels::DenseTiles>(propose_tile);
    }
  }

  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Config& config) const override {
    std::size_t bytes = 0;
    with_kernel(problem, config,
                [&]<class Kernel>() { bytes = Kernel::scratch_bytes(order(problem, config).size(), config.splits); });
    return bytes;
  }

  void launch(const Problem& problem, const Config& config, std::byte* scratch, void* stream) const override {
    with_kernel(problem, config, [&]<class Kernel>() {
      static_assert(Kernel::kSharedBytes <= Kernels::kMaxSharedBytes,
                    "the stages do not fit in shared memory: lower kStages or kK");
      Kernel matmul{problem.a, problem.b, order(problem, config), epilogue_of(problem), config.splits, scratch};
#if defined(HALFTILE_CDNA)
      launch_in_parts(matmul.grid().blocks, chip_.max_grid_blocks(Kernel::kThreads), [&](int first, int count) {
        matmul.first_share = first;
        kernel::launch_early(matmul, {count, Kernel::kSharedBytes}, stream);
      });
#else
      kernel::launch_early(matmul, matmul.grid(), stream);
#endif
    });
  }

 private:
  [[nodiscard]] kernel::SnakeOrder order(const Problem& problem, const Config& config) const {
    return tile_order(problem, config.rows, config.cols, 2 * chip_.processors);
  }

  template <class T, Layout kLayoutA, Layout kLayoutB, class Body>
  static void with_tile(const Config& config, Body& body) {
    constexpr bool kSparse = kLayoutA == Layout::packed;
    using Instruction =
        std::conditional_t<kSparse, typename Kernels::template Sparse<T>, typename Kernels::template Dense<T>>;
    using Tiles = std::conditional_t<kSparse, typename Kernels::SparseTiles, typename Kernels::DenseTiles>;
    for_each_type<Tiles>([&]<class Tile>(Tile) {
      if (Tile::kM == config.rows && Tile::kN == config.cols && Tile::kStages == config.stages) {
        body.template operator()<kernel::Matmul<Tile, Instruction, kLayoutA, kLayoutB>>();
      }
    });
  }

  template <class Body>
  static void with_kernel(const Problem& problem, const Config& config, Body body) {
    with_operand_kinds(
        problem, [&]<class T, Layout kLayoutA, Layout kLayoutB>() { with_tile<T, kLayoutA, kLayoutB>(config, body); });
  }

  Chip chip_;
};

}  // namespace

void add_portable_families(const Chip& chip, std::vector<std::unique_ptr<Family>>& families) {
  for_each_type<PortableKernels>(
      [&]<class Kernels>(Kernels) { families.push_back(std::make_unique<PortableFamily<Kernels>>(chip)); });
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
