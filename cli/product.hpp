#pragma once

#include <string>

#include <halftile/halftile.hpp>

#include "measure/matrix.hpp"
#include "measure/rotation.hpp"
#include "measure/timing.hpp"

namespace halftile::cli {

/// Copies of a host weight on a device, packed or dense.
measure::Rotation rotate(const measure::Matrix& weight, bool packed, Device device);

/// A call that is ready to be checked and timed, with a workspace of its own so that a GPU can record it in a graph.
/// The weights, and the memory behind the views, must outlive it.
class Product {
 public:
  /// The weight is A of `matmul`, or the weight of `linear`; `input` is the other operand.
  Product(Operation operation, const measure::Rotation& weights, ConstMatrixView input, MatrixView result,
          const Epilogue& epilogue, const Context& context);

  [[nodiscard]] const std::string& kernel() const { return kernel_; }

  void run_and_wait() const;
  [[nodiscard]] measure::Contender contender() const;

 private:
  void queue(int copy, void* stream) const;

  Operation operation_;
  const measure::Rotation& weights_;
  ConstMatrixView input_;
  MatrixView result_;
  Epilogue epilogue_;
  Context context_;
  Buffer workspace_;
  std::string kernel_;
};

}  // namespace halftile::cli
