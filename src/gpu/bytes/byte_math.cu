#include <cstdint>

#include "core/types.hpp"
#include "gpu/backend/parts.hpp"
#include "gpu/bytes/map_kernel.hpp"
#include "gpu/bytes/match_kernel.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

auto map_launcher(const detail::MapProblem& problem) {
  using Function = detail::ByteFunction;
  using std::uint32_t;
  switch (problem.function) {
    case Function::sad:
      return MapKernel<Function::sad, uint32_t>::launch;
    case Function::sad_hi:
      return MapKernel<Function::sad_hi, uint32_t>::launch;
    case Function::msad:
      return MapKernel<Function::msad, uint32_t>::launch;
    case Function::qsad:
      return MapKernel<Function::qsad, std::uint64_t>::launch;
    case Function::mqsad:
      return MapKernel<Function::mqsad, std::uint64_t>::launch;
    case Function::udot4:
      return MapKernel<Function::udot4, uint32_t>::launch;
    case Function::sdot4:
      return MapKernel<Function::sdot4, uint32_t, std::int32_t>::launch;
    case Function::fdot2:
      return MapKernel<Function::fdot2, uint32_t, float>::launch;
    case Function::cvt_pk:
      return MapKernel<Function::cvt_pk, float, uint32_t>::launch;
    case Function::quantize:
      break;
  }
  const DType dtype = problem.inputs[0].dtype;
  if (dtype == DType::f32) return MapKernel<Function::quantize, float, std::uint8_t>::launch;
  detail::require_type(dtype, {DType::f16, DType::bf16}, "quantize_u8");
  return MapKernel<Function::quantize, std::uint16_t, std::uint8_t>::launch;
}

auto match_launcher(const detail::MatchProblem& problem) {
  if (problem.block == 8) return problem.masked ? MatchKernel<8, true>::launch : MatchKernel<8, false>::launch;
  return problem.masked ? MatchKernel<16, true>::launch : MatchKernel<16, false>::launch;
}

class ByteMath final : public detail::ByteMath {
 public:
  ByteMath(const detail::Runtime& runtime, const Chip& chip) : runtime_(runtime), chip_(chip) {}

  void map(const detail::MapProblem& problem, const Context& context) const override {
    runtime_.as_current(context.stream, [&] { map_launcher(problem)(problem, chip_, context.stream); });
  }

  void match(const detail::MatchProblem& problem, const Context& context) const override {
    runtime_.as_current(context.stream, [&] { match_launcher(problem)(problem, chip_, context.stream); });
  }

 private:
  const detail::Runtime& runtime_;
  Chip chip_;
};

}  // namespace

std::unique_ptr<detail::ByteMath> make_byte_math(const detail::Runtime& runtime, const Chip& chip) {
  return std::make_unique<ByteMath>(runtime, chip);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
