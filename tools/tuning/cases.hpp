// The products that a cost model is fitted on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <halftile/matmul.hpp>

#include "core/problem.hpp"
#include "shapes.hpp"

namespace halftile::tuning {

enum class WeightKind : std::uint8_t { sparse, dense, column_major };
enum class EpilogueKind : std::uint8_t { plain, bias_gelu, addend };
/// The weight's values, or with an x those of the tokens too. Codes have their `measure::usual_format`.
enum class Values : std::uint8_t { f16, int4, int4_zero_points, int8, fp8, int8xint8, fp8xfp8, fp8xfp8_fast };

/// An m x k weight, with an f16 result. `linear` gives it a K-major B and a column-major result, and `matmul` row-major
/// ones.
struct Case {
  WeightKind weight;
  Operation operation;
  EpilogueKind epilogue;
  bench::Shape shape;
  Values values = Values::f16;

  [[nodiscard]] bool is_quantized() const { return values != Values::f16; }
  [[nodiscard]] bool has_quantized_tokens() const { return values >= Values::int8xint8; }
  /// Of a quantised weight.
  [[nodiscard]] QuantizedFormat format() const;
  [[nodiscard]] bool is_sparse() const { return weight == WeightKind::sparse; }
  [[nodiscard]] double flops() const { return 2.0 * static_cast<double>(shape.m * shape.n * shape.k); }
  bool operator==(const Case&) const = default;
};

/// No operand of any case is larger.
inline constexpr std::size_t kMaxOperandBytes = std::size_t{1} << 29;

/// A sweep, and a fit, are of either the 16-bit products or the quantised ones.
enum class Family : std::uint8_t { floats, quantized };

/// The rows that the GPU benchmark runs.
const std::vector<Case>& benchmark_cases(Family family);
bool is_benchmark_case(const Case& product);

/// Layers of other models, at the benchmark's numbers of tokens.
std::vector<Case> model_cases(Family family);

Case random_case(Family family, std::uint64_t seed, int index);

/// Where a case's matrices start.
struct Addresses {
  const std::byte* weight;
  const std::byte* input;
  const std::byte* bias_or_addend;
  std::byte* result;
  const std::byte* token_scales;
};

/// The problem as kernels see it. An operand that the library would copy has the strides of its copy, as the time to
/// copy it is the same for every candidate.
detail::Problem problem_of(const Case& product, const Addresses& addresses, Device device);

}  // namespace halftile::tuning
