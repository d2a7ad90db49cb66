#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <halftile/matmul.hpp>

#include "measure/float_format.hpp"

namespace halftile::measure {

struct Verdict {
  /// The first thing that is wrong, in words. Empty if nothing is.
  std::string failure;
  /// ‖got - want‖ / ‖want‖ over the samples; NaN if any element of the result is not finite.
  double relative_error = 0;

  [[nodiscard]] bool passed() const { return failure.empty(); }
};

/// What a product should be, in f64: on its four edges, on a few whole rows and columns, and on a grid with a point in
/// every 64 x 64 tile (on sides past 16384 the tiles grow). Compute it once, and check any number of results.
/// All views are on the host, and a 2:4 operand is given dense, with its zeros. No view is kept.
class Reference {
 public:
  /// For `matmul(a, b, d, epilogue)`. For `linear(x, weight, y, epilogue)`, give `x` and `weight.transposed()`.
  /// A quantised factor is given `dequantized`, with its `product_error`; one factor must then have random signs.
  Reference(ConstMatrixView a, ConstMatrixView b, const Epilogue& epilogue = {}, double product_error = 0);

  /// Passes if every element is finite, and each sample is as close as f32 sums and one rounding to the result's type
  /// allow. Poison the result before the call that writes it.
  [[nodiscard]] Verdict check(ConstMatrixView result) const;

 private:
  struct Sample {
    std::int64_t row;
    std::int64_t col;
    double want;
    double bound;  ///< Before the rounding to the result's type.
  };

  std::int64_t rows_;
  std::int64_t cols_;
  std::vector<Sample> samples_;
};

}  // namespace halftile::measure
