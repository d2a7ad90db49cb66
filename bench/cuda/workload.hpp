// The operands of one row of the benchmark, which all implementations share.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "measure/reference.hpp"
#include "measure/rotation.hpp"
#include "shapes.hpp"

namespace halftile::bench {

struct RowKind {
  std::string_view name;
  /// `linear` takes tokens x k and gives tokens x m. `matmul` takes k x n and gives m x n. All are row-major.
  Operation operation;
  bool sparse = false;
  bool bias_gelu = false;
  bool addend = false;

  [[nodiscard]] constexpr bool is_layer() const { return operation == Operation::linear; }
};

inline constexpr RowKind kSparseLayer{.name = "sparse", .operation = Operation::linear, .sparse = true};
inline constexpr std::array kRowKinds{
    kSparseLayer, RowKind{.name = "sparse-gelu", .operation = Operation::linear, .sparse = true, .bias_gelu = true},
    RowKind{.name = "dense", .operation = Operation::linear},
    RowKind{.name = "matmul", .operation = Operation::matmul, .addend = true},
    RowKind{.name = "sparse-matmul", .operation = Operation::matmul, .sparse = true}};

struct BareRead {
  double seconds;           ///< Of one copy of a weight.
  double bytes_per_second;  ///< Of all its copies in one launch.
};

/// The m x k operand, which rows with any number of tokens share.
struct Weights {
  Weights(DType dtype, Weight shape, bool sparse);

  measure::Matrix host;
  measure::Matrix dense;
  /// As halftile takes it: packed if it is sparse.
  measure::Rotation rotation;
  /// Timed when a roofline first needs it.
  std::optional<BareRead> bare_read;
  /// The last packing that cuSPARSELt made of it.
  std::shared_ptr<const measure::Rotation> peer_rotation;
};

/// Device memory for a result, with room on the host to check it.
class Output {
 public:
  /// Stored as `rows` x `cols`. The m x n result is in its corner, or in that of its transpose.
  Output(DType dtype, std::int64_t rows, std::int64_t cols, bool transposed);

  [[nodiscard]] MatrixView view() { return device_.view(); }
  void poison() { device_.poison(); }
  [[nodiscard]] ConstMatrixView download(Shape shape);

 private:
  measure::Matrix device_;
  measure::Matrix host_;
  bool transposed_;
};

struct Workload {
  /// cuSPARSELt takes only multiples of this, so a layer's input has spare rows.
  static constexpr std::int64_t kTokenMultiple = 8;

  Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference);

  [[nodiscard]] DType dtype() const { return input.view().dtype; }
  /// The epilogue and the input as halftile's call takes them.
  [[nodiscard]] Epilogue epilogue() const;
  [[nodiscard]] ConstMatrixView unpadded_input() const;
  /// The longer of the bare issue time and a bare read of the bytes that cannot stay in the cache.
  [[nodiscard]] double roofline_seconds(double peak_tflops) const;

  const RowKind& kind;
  Weights& weights;
  Shape shape;
  measure::Matrix input;
  /// The 1 x m bias, the m x n addend, or empty.
  measure::Matrix term;
  /// Of the m x n product.
  std::optional<measure::Reference> reference;
  /// In the row's layout.
  std::shared_ptr<Output> output;

 private:
  struct HostOperands;
  Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference, const HostOperands& host);
};

}  // namespace halftile::bench
