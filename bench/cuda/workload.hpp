// The operands of one row of the benchmark, which all implementations share.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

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
  /// The type of a quantised weight, in its `measure::usual_format`.
  std::optional<DType> codes{};
  /// Whether the tokens have that type too. They are quantised before the timing, as the peer's are.
  bool quantized_tokens = false;
  bool fast_accumulation = false;
  /// These change the weight's usual format. With blocks, the tokens have groups as long.
  std::optional<Granularity> granularity{};
  bool zero_points = false;

  [[nodiscard]] constexpr bool is_layer() const { return operation == Operation::linear; }
  /// cuSPARSELt takes only multiples of this, so a layer's input has spare rows.
  [[nodiscard]] constexpr std::int64_t token_multiple() const { return quantized_tokens ? 16 : 8; }
  /// cuSPARSELt has no weight-only product, and does not promote its fp8 sums.
  [[nodiscard]] constexpr bool has_sparse_peer() const {
    return sparse && (!codes || (quantized_tokens && (codes == DType::int8 || fast_accumulation)));
  }
};

inline constexpr RowKind kSparseLayer{.name = "sparse", .operation = Operation::linear, .sparse = true};
inline constexpr std::array kRowKinds{
    kSparseLayer, RowKind{.name = "sparse-gelu", .operation = Operation::linear, .sparse = true, .bias_gelu = true},
    RowKind{.name = "dense", .operation = Operation::linear},
    RowKind{.name = "matmul", .operation = Operation::matmul, .addend = true},
    RowKind{.name = "sparse-matmul", .operation = Operation::matmul, .sparse = true}};

constexpr RowKind weight_only(std::string_view name, DType codes, bool sparse) {
  return {.name = name, .operation = Operation::linear, .sparse = sparse, .codes = codes};
}

constexpr RowKind both_quantized(std::string_view name, DType codes, bool sparse, bool fast_accumulation = false) {
  RowKind kind = weight_only(name, codes, sparse);
  kind.quantized_tokens = true;
  kind.fast_accumulation = fast_accumulation;
  return kind;
}

inline constexpr std::array kQuantizedRowKinds{weight_only("int4", DType::int4, false),
                                               weight_only("sparse-int4", DType::int4, true),
                                               weight_only("int8", DType::int8, false),
                                               weight_only("sparse-int8", DType::int8, true),
                                               weight_only("fp8", DType::fp8, false),
                                               weight_only("sparse-fp8", DType::fp8, true),
                                               both_quantized("int8xint8", DType::int8, false),
                                               both_quantized("sparse-int8xint8", DType::int8, true),
                                               both_quantized("fp8xfp8", DType::fp8, false),
                                               both_quantized("sparse-fp8xfp8", DType::fp8, true),
                                               both_quantized("fp8xfp8-fast", DType::fp8, false, true),
                                               both_quantized("sparse-fp8xfp8-fast", DType::fp8, true, true)};

constexpr RowKind with_scales(std::string_view name, RowKind kind, Granularity granularity, bool zero_points = false) {
  kind.name = name;
  kind.granularity = granularity;
  kind.zero_points = zero_points;
  return kind;
}

/// What other scales than the usual ones cost.
inline constexpr std::array kOtherScalesRowKinds{
    with_scales("int4-zero-points", weight_only("", DType::int4, false), Granularity::group(128), true),
    with_scales("int4-groups-32", weight_only("", DType::int4, false), Granularity::group(32)),
    with_scales("fp8xfp8-blocks", both_quantized("", DType::fp8, false), {128, 128})};

struct BareRead {
  double seconds;           ///< Of one copy of a weight.
  double bytes_per_second;  ///< Of all its copies in one launch.
};

/// The m x k operand, which rows with any number of tokens share.
struct Weights {
  Weights(const RowKind& kind, DType dtype, Weight shape);

  /// Copies of `dense`.
  [[nodiscard]] const measure::Rotation& dense_rotation();

  /// Of the result, and of tokens that are not quantised.
  DType dtype;
  /// On the host.
  std::optional<Quantized> quantized;
  /// The values; f32 if they are quantised.
  measure::Matrix host;
  /// On the GPU, as a peer takes it: the codes if the tokens are quantised, and else the values in `dtype`.
  measure::Matrix dense;
  /// As halftile takes it: packed if it is sparse or quantised.
  measure::Rotation rotation;
  /// Timed when a roofline first needs it.
  std::optional<BareRead> bare_read;
  /// The last packing that cuSPARSELt made of it, or the dense copies of a quantised weight.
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
  Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference);

  [[nodiscard]] DType dtype() const { return weights.dtype; }
  /// The epilogue and the input as halftile's call takes them.
  [[nodiscard]] Epilogue epilogue() const;
  [[nodiscard]] ConstMatrixView unpadded_input() const;
  /// The codes, if the tokens are quantised.
  [[nodiscard]] ConstMatrixView peer_input() const;
  [[nodiscard]] ConstMatrixView padded_peer_input() const { return tokens ? tokens->view().codes : input.view(); }
  [[nodiscard]] Activations activations() const;
  /// Writes the same codes again.
  void quantize_tokens(void* stream) const;
  [[nodiscard]] Context context(std::string_view kernel) const {
    return {.kernel = kernel, .fast_accumulation = kind.fast_accumulation};
  }
  /// Calls `query` with the arguments of `kernel_name`.
  template <class Query>
  auto ask(const Context& context, Query query) const {
    const MatrixView result = output->view();
    if (const auto weight = weights.rotation.quantized(0)) {
      return query(kind.operation, *weight, activations(), result, epilogue(), context);
    }
    Operand first = weights.rotation.operand(0);
    Operand second = unpadded_input();
    if (kind.is_layer()) std::swap(first, second);
    return query(kind.operation, first, second, result, epilogue(), context);
  }

  /// Of each product of two elements, for the reference.
  [[nodiscard]] double product_error() const;
  /// The n x m result, given the m x n one of a peer that multiplies codes without their scales and then by `alpha`.
  [[nodiscard]] measure::Matrix with_scales(ConstMatrixView sums, double alpha) const;
  /// The longer of the bare issue time and a bare read of the bytes that cannot stay in the cache.
  [[nodiscard]] double roofline_seconds(double peak_tflops) const;

  const RowKind& kind;
  Weights& weights;
  Shape shape;
  measure::Matrix input;
  /// The same as codes, if the kind has those.
  mutable std::optional<Quantized> tokens;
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
