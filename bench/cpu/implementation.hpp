#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "measure/reference.hpp"
#include "measure/rotation.hpp"
#include "report.hpp"

namespace halftile::bench {

/// A random matrix, and the copies that implementations have made of it, which later token counts reuse.
struct Weights {
  /// A layer's weight is out x in, and is rotated. Otherwise this is the B of a product, in x out.
  Weights(DType dtype, Weight shape, bool is_layer, bool sparse);

  [[nodiscard]] ConstMatrixView in_by_out() const { return is_layer ? matrix.view().transposed() : matrix.view(); }

  measure::Matrix matrix;
  bool is_layer;
  bool sparse;
  std::map<std::string, measure::Rotation> rotations;
};

/// A layer, y = x·wᵀ, or a product in place, y = x·w + y.
struct Workload {
  Workload(Weights& weights, std::int64_t rows);

  /// A result of this type, ready for a first call: the addend, or else poison.
  [[nodiscard]] std::shared_ptr<measure::Matrix> new_result(DType dtype) const;
  /// The copies called `key`, made if they are new.
  const measure::Rotation& rotation(const std::string& key, const std::function<measure::Rotation()>& make) const;
  [[nodiscard]] int copies(const measure::Rotation& rotation) const { return weights.is_layer ? rotation.copies() : 1; }

  Weights& weights;
  measure::Matrix x;
  measure::Matrix addend;
  measure::Reference reference;
};

/// One library's way to do a workload.
struct Implementation {
  /// Makes one call, and marks the entry as failed if its result is wrong.
  void check(const measure::Reference& reference);

  Entry entry;
  measure::Job job;
  std::shared_ptr<measure::Matrix> result;
};

/// An empty `kernel` is the default.
Implementation halftile_implementation(const Workload& workload, const std::string& kernel);

/// oneDNN with pre-packed weights, in the workload's type and with activations or both widened to f32, wherever it has
/// more than its reference code; and OpenBLAS for f32.
std::vector<Implementation> peer_implementations(const Workload& workload);
std::string peer_versions();

/// A row-major copy in the same or a wider type.
measure::Matrix converted(const measure::Matrix& matrix, DType dtype);

}  // namespace halftile::bench
