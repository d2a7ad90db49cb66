#pragma once

#include <optional>
#include <string>

#include <halftile/halftile.hpp>

#include "measure/matrix.hpp"
#include "measure/rotation.hpp"
#include "measure/timing.hpp"

namespace halftile::cli {

/// Copies of a host weight on a device, 2:4 or dense.
measure::Rotation rotate(const measure::Matrix& weight, bool sparse, Device device, measure::Fill fill = {});
measure::Rotation rotate(const Quantized& weight, bool sparse, Device device, measure::Fill fill = {});

/// A call that is ready to be checked and timed, with a workspace of its own so that a GPU can record it in a graph.
/// The weights, and the memory behind the views, must outlive it.
class Product {
 public:
  /// The weight is A of `matmul`, or the weight of `linear`; `input` is the other operand.
  Product(Operation operation, const measure::Rotation& weights, const Activations& input, MatrixView result,
          const Epilogue& epilogue, const Context& context);

  /// Makes each call quantise `floats` first, by row or in groups, into the codes that are its input.
  void quantize_first(ConstMatrixView floats, const MutableQuantizedView& codes) { quantizing_ = {floats, codes}; }

  [[nodiscard]] const std::string& kernel() const { return kernel_; }

  void run_and_wait() const;
  [[nodiscard]] measure::Job job() const;

 private:
  struct Quantizing {
    ConstMatrixView floats;
    MutableQuantizedView codes;
  };

  void queue(int copy, void* stream) const;

  Operation operation_;
  const measure::Rotation& weights_;
  Activations input_;
  std::optional<Quantizing> quantizing_;
  MatrixView result_;
  Epilogue epilogue_;
  Context context_;
  Buffer workspace_;
  std::string kernel_;
};

}  // namespace halftile::cli
