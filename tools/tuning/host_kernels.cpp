#include "tuning/host_kernels.hpp"

#include <algorithm>
#include <array>

#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"

namespace halftile::tuning {
namespace {

namespace hopper = gpu::hopper;

/// All that a multiplier asks of a runtime while it lists candidates.
class AbsentGpu final : public detail::Runtime {
 public:
  explicit AbsentGpu(const gpu::Chip& chip) : partition_{chip.processors, chip.max_active_clusters} {}

  void as_current(void* /*stream*/, const std::function<void()>& launches) const override { launches(); }
  [[nodiscard]] detail::Partition partition() const override { return partition_; }

  [[nodiscard]] std::string description() const override { return {}; }
  [[nodiscard]] std::byte* allocate(std::size_t /*bytes*/) const override { return nullptr; }
  void release(std::byte* /*memory*/) const noexcept override {}
  [[nodiscard]] std::byte* allocate_scratch(std::size_t /*bytes*/, void* /*stream*/) const override { return nullptr; }
  void release_scratch(std::byte* /*memory*/, void* /*stream*/) const noexcept override {}
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, void* /*stream*/) const override {}
  void synchronize(void* /*stream*/) const override {}
  [[nodiscard]] detail::Replay record(std::function<void(void*)> /*calls*/) const override { return {}; }

 private:
  detail::Partition partition_;
};

template <const auto& kVariants, auto kCandidates>
void all_variants(const gpu::Chip& chip, const detail::Problem& problem, const gpu::VisitConfig& visit) {
  for (const hopper::Variant& variant : kVariants) {
    if (gpu::takes(variant.formats, problem.formats())) kCandidates(chip, problem, variant, visit);
  }
}

const gpu::KernelTable& hopper_table() {
  static const gpu::KernelTable table = [] {
    gpu::KernelTable entries;
    const auto add = [&](gpu::Formats formats) {
      entries.push_back({{hopper::kStreamingName, formats},
                         all_variants<hopper::kStreamingVariants, hopper::streaming_candidates>,
                         hopper::streaming_cost,
                         nullptr});
      entries.push_back({{hopper::kTiledName, formats},
                         all_variants<hopper::kTiledVariants, hopper::tiled_candidates>,
                         hopper::tiled_cost,
                         nullptr});
    };
    std::ranges::for_each(gpu::kGpuFormats, add);
    std::ranges::for_each(gpu::kQuantizedGpuFormats, add);
    return entries;
  }();
  return table;
}

}  // namespace

detail::Problem unallocated_problem(const Case& product) {
  alignas(detail::kAlignment) static std::byte nothing;
  return problem_of(product, {&nothing, &nothing, &nothing, &nothing, &nothing}, {Device::Kind::cuda});
}

std::vector<Candidate> hopper_candidates(const gpu::Chip& chip, const detail::Problem& problem) {
  const AbsentGpu runtime(chip);
  const gpu::KernelTable& table = hopper_table();
  const gpu::Multiplier multiplier(runtime, chip, table, nullptr);
  std::vector<Candidate> candidates = multiplier.candidates(problem, {});
  // They point into the multiplier's copy of the table, which ends here.
  for (Candidate& candidate : candidates) {
    const detail::KernelRow row = candidate.kernel->row;
    candidate.kernel = &*std::ranges::find_if(table, [&](const gpu::KernelEntry& entry) {
      return entry.row.name == row.name && entry.row.formats == row.formats;
    });
  }
  return candidates;
}

}  // namespace halftile::tuning
