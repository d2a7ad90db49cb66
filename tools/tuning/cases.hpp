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

/// An m x k weight in f16. `linear` gives it a K-major B and a column-major result, and `matmul` row-major ones.
struct Case {
  WeightKind weight;
  Operation operation;
  EpilogueKind epilogue;
  bench::Shape shape;

  [[nodiscard]] bool is_sparse() const { return weight == WeightKind::sparse; }
  [[nodiscard]] double flops() const { return 2.0 * static_cast<double>(shape.m * shape.n * shape.k); }
  bool operator==(const Case&) const = default;
};

/// No operand of any case is larger.
inline constexpr std::size_t kMaxOperandBytes = std::size_t{1} << 29;

/// The rows that the GPU benchmark runs by default.
const std::vector<Case>& benchmark_cases();
bool is_benchmark_case(const Case& product);

/// Layers of other models, at the benchmark's numbers of tokens.
std::vector<Case> model_cases();

Case random_case(std::uint64_t seed, int index);

/// Where a case's matrices start.
struct Addresses {
  const std::byte* weight;
  const std::byte* input;
  const std::byte* bias_or_addend;
  std::byte* result;
};

/// The problem as kernels see it. An operand that the library would copy has the strides of its copy, as the time to
/// copy it is the same for every candidate.
detail::Problem problem_of(const Case& product, const Addresses& addresses, Device device);

}  // namespace halftile::tuning
