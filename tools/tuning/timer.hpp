#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <halftile/buffer.hpp>

#include "tuning/timings.hpp"

namespace halftile::tuning {

const gpu::Multiplier& multiplier_of(Device device);

/// Normal values, from which operands of any shape can be cut.
Buffer dense_pool(Device device, DType dtype, std::size_t bytes, float deviation);

/// Times candidates on a GPU, as graph replays of back-to-back calls whose weights come from memory. It does not check
/// their results; the tests run every configuration.
class Timer {
 public:
  static constexpr double kSustainedSeconds = 0.25;

  /// No operand may be larger than `operand_bytes`. It allocates nine times as much.
  explicit Timer(Device device, std::size_t operand_bytes = kMaxOperandBytes);

  [[nodiscard]] const gpu::Chip& chip() const { return chip_; }

  /// The cheapest first, which is the library's choice.
  [[nodiscard]] std::vector<Candidate> candidates(const Case& product);

  /// A burst takes a few milliseconds for each candidate, and a sustained run `kSustainedSeconds`. If a candidate
  /// cannot be launched, this says so and returns no timings.
  Comparison compare(const Case& product, std::span<const Candidate> candidates, Load load);

 private:
  /// Makes the codes of a quantised case, unless they are there.
  void prepare_codes(const Case& product);
  /// With the next copy of the weight.
  detail::Problem next_problem(const Case& product);
  detail::Replay record(const Case& product, const Candidate& candidate, int calls);

  Device device_;
  const detail::Runtime& runtime_;
  const gpu::Multiplier& multiplier_;
  gpu::Chip chip_{};
  // Repeats of one random matrix, which operands of any shape are cut from. Any run of packed blocks is a valid
  // packing.
  Buffer dense_weights_;
  Buffer packed_weights_;
  Buffer inputs_;
  Buffer result_;
  // These are made for each quantised case.
  Buffer quantized_weights_;
  std::optional<Quantized> tokens_;
  std::optional<Case> prepared_;
  std::size_t copies_used_ = 0;
  std::size_t comparisons_ = 0;
};

}  // namespace halftile::tuning
