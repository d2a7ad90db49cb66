// One product: its operands on a device, the call, and the check of every element against f64.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/cases.hpp"
#include "support/matrix.hpp"
#include "support/scales.hpp"

namespace halftile::test {

/// A kind of quantised product, for which each kernel has its own code.
struct QuantizedKind {
  DType weight;
  bool sparse;
  bool quantized_tokens;
};

/// A device, and one of its kernels or the default.
struct Target {
  Device device;
  std::string kernel{};
  std::optional<QuantizedKind> kind{};
};

/// Whether the device's matrix units may add fp8 products with fewer bits than f32 has.
bool has_narrow_fp8_sums(Device device);

/// The matrices here are always those of D = A·B. `linear` is given their transposes.
class Trial {
 public:
  Trial(const Case& problem, Target target);

  /// Puts other values in the same memory.
  void reload();
  /// Makes the result poison again or, in place, the addend.
  void reset_result();

  /// Queues the product. The kernel is the target's and the threads are the case's, unless the context has its own.
  void call(const Context& context = {}) const { call_into(d_.view(), context); }
  void call_into(MatrixView d, const Context& context = {}) const;
  [[nodiscard]] std::size_t workspace_bytes(const Context& context = {}) const;
  /// On a GPU, the name of every configuration that competes for this product.
  [[nodiscard]] std::vector<std::string> configurations() const;

  /// Waits for the stream, and says what is wrong with the result; empty if nothing is.
  [[nodiscard]] std::string faults(const Context& context = {});
  /// Waits for the stream, and gives the result's memory.
  [[nodiscard]] std::vector<std::uint8_t> result_bytes(const Context& context = {});
  [[nodiscard]] Matrix make_result() const;

  /// The whole problem in one line.
  [[nodiscard]] std::string describe() const;

 private:
  struct Sum {
    double value = 0;
    double magnitude = 0;  ///< Of all its terms.
  };

  struct Expected {
    double value;
    double error;  ///< At most this, before the rounding to the result's type.
  };

  struct Arguments {
    Operand first;
    Operand second;
    MatrixView result;
    Epilogue epilogue;
    Context context;
  };

  [[nodiscard]] QuantizedFormat weight_format() const;
  [[nodiscard]] QuantizedFormat token_format() const;
  [[nodiscard]] QuantizedMatrixView quantized_weight() const;
  [[nodiscard]] Activations activations() const;
  /// Calls `query` with the arguments of `workspace_bytes`.
  template <class Query>
  auto ask(const Context& context, Query query) const;

  void load();
  void load_factors();
  void multiply_in_f64();
  [[nodiscard]] Arguments arguments(MatrixView d, Context context) const;
  [[nodiscard]] double factor(std::uint64_t stream, std::int64_t line, std::int64_t k) const;
  [[nodiscard]] double term(std::uint64_t stream, std::int64_t row, std::int64_t col) const;
  [[nodiscard]] double addend_at(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] std::int64_t kind_of_row(std::int64_t row) const;
  [[nodiscard]] const Sum& sum_at(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] double rounding_error(const Sum& sum, double other_terms) const;
  [[nodiscard]] Expected expected(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] bool is_right(std::int64_t row, std::int64_t col) const;

  Case case_;
  Target target_;
  Matrix a_;
  Matrix b_;
  Matrix d_;
  std::optional<Scales> a_scales_;
  std::optional<Scales> b_scales_;  ///< Of B's transpose.
  std::optional<Matrix> addend_;
  std::optional<Matrix> bias_;
  std::optional<RawMemory> packed_;
  std::vector<Sum> sums_;
};

}  // namespace halftile::test
