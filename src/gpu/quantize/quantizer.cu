// Plain arrays of codes on a GPU.
#include <cstdint>

#include "gpu/backend/parts.hpp"
#include "gpu/pack/find_least.hpp"
#include "gpu/quantize/block_teams.hpp"
#include "gpu/quantize/quantize_kernel.hpp"
#include "gpu/quantize/token_kernel.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

struct DequantizeElement {
  detail::QuantizedSource source;
  MatrixView out;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t col) const {
    kernel::store_float(out, row, col, source.scale_at(row, col).decode(source.codes.dtype, source.code(row, col)));
  }
};

class Quantizer final : public detail::Quantizer {
 public:
  Quantizer(const detail::Runtime& runtime, const Chip& chip, LaunchTokens in_clusters)
      : runtime_(runtime), chip_(chip), in_clusters_(in_clusters) {}

  [[nodiscard]] std::optional<std::int64_t> find(const detail::Search& search, const Context& context) const override {
    return find_least(runtime_, search.in.codes.rows, search.groups(), search, context.stream);
  }

  [[nodiscard]] std::size_t scratch_bytes(const detail::QuantizeProblem& problem) const override {
    return QuantizeKernel(problem).scratch_bytes();
  }

  void quantize(const detail::QuantizeProblem& problem, const Context& context) const override {
    QuantizeKernel quantize(problem);
    runtime_.as_current(context.stream, [&] {
      if (const std::optional<TokenPlan> plan = plan_tokens(problem, chip_.within(runtime_.partition()))) {
        return (plan->cluster_blocks() > 1 ? in_clusters_ : launch_tokens<BlockTeams>)(problem, *plan, context.stream);
      }
      if (quantize.scratch_bytes() == 0) return quantize.launch(nullptr, context.stream);
      const detail::Scratch scratch(runtime_, quantize.scratch_bytes(), context);
      quantize.launch(scratch.data(), context.stream);
    });
  }

  void dequantize(const detail::QuantizedSource& source, const MatrixView& out, const Context& context) const override {
    runtime_.as_current(context.stream, [&] {
      for_each(out.rows, out.cols, DequantizeElement{source, out}, context.stream);
    });
  }

 private:
  const detail::Runtime& runtime_;
  Chip chip_;
  LaunchTokens in_clusters_;
};

}  // namespace

std::unique_ptr<detail::Quantizer> make_quantizer(const detail::Runtime& runtime, const Chip& chip,
                                                  LaunchTokens in_clusters) {
  return std::make_unique<Quantizer>(runtime, chip, in_clusters);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
