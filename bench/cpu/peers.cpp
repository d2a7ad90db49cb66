#include <optional>
#include <set>

#include <dnnl.hpp>
#ifdef HALFTILE_WITH_OPENBLAS
#include <cblas.h>
#endif

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "quantized.hpp"

namespace halftile::bench {
namespace {

using detail::concat;
using dnnl::memory;
using measure::Matrix;
using measure::Rotation;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::data_type type_of(DType dtype) {
  using Type = memory::data_type;
  if (dtype == DType::f32) return Type::f32;
  if (dtype == DType::f16) return Type::f16;
  if (dtype == DType::bf16) return Type::bf16;
  if (dtype == DType::int8) return Type::s8;
  if (dtype == DType::int4) return Type::s4;
  detail::fail(Error::Kind::type, "the oneDNN baseline does not take ", name(dtype));
}

memory memory_of(const ConstMatrixView& view) {
  const memory::desc desc({view.rows, view.cols}, type_of(view.dtype), memory::dims{view.row_stride, view.col_stride});
  return {desc, engine(), const_cast<void*>(view.data)};
}

Rotation prepack(memory plain, const memory::desc& desc) {
  Buffer bytes(desc.get_size());
  memory reordered(desc, engine(), bytes.data());
  dnnl::stream stream(engine());
  dnnl::reorder(plain, reordered).execute(stream, plain, reordered);
  stream.wait();
  return {bytes.bytes(), {}};
}

/// A product, but for its weights. Those take the layout that oneDNN likes best.
struct Product {
  std::string name;
  std::unordered_map<int, memory> arguments;
  dnnl::primitive_attr attributes;
  std::shared_ptr<Matrix> result;
  std::shared_ptr<void> source_owner{};
};

/// `weights()` gives them as in x out. Nothing if oneDNN has only its reference code.
std::optional<Implementation> implement(Product product, DType weight_type, const std::function<memory()>& weights,
                                        std::map<std::string, Rotation>& rotations, bool rotate) {
  const memory::desc source = product.arguments.at(DNNL_ARG_SRC).get_desc();
  const memory target = memory_of(product.result->view());
  const memory::desc any({source.get_dims()[1], product.result->view().cols}, type_of(weight_type),
                         memory::format_tag::any);
  const dnnl::matmul::primitive_desc primitive(engine(), source, any, target.get_desc(), product.attributes,
                                               /*allow_empty=*/true);
  if (!primitive || std::string_view(primitive.impl_info_str()).starts_with("ref")) return {};

  memory::desc desc = primitive.weights_desc();
  const std::vector<std::uint8_t> blob = desc.get_blob();
  const std::string key(blob.begin(), blob.end());
  if (!rotations.contains(key)) rotations.emplace(key, prepack(weights(), desc));
  const Rotation& rotation = rotations.at(key);
  const memory reordered(desc, engine(), nullptr);
  product.arguments.insert({{DNNL_ARG_WEIGHTS, reordered}, {DNNL_ARG_DST, target}});
  const auto call = [&rotation, product, reordered, matmul = dnnl::matmul(primitive), stream = dnnl::stream(engine())](
                        int copy, void* /*stream*/) mutable {
    reordered.set_data_handle(const_cast<std::byte*>(rotation.data(copy)));
    matmul.execute(stream, product.arguments);
    stream.wait();
  };
  return Implementation{
      {product.name, primitive.impl_info_str()}, {call, rotate ? rotation.copies() : 1}, product.result};
}

std::optional<Implementation> onednn_implementation(const Workload& workload, DType activation_type,
                                                    DType weight_type) {
  const auto x = std::make_shared<Matrix>(converted(workload.x, activation_type));
  Product product{concat("oneDNN ", name(activation_type), "*", name(weight_type)),
                  {{DNNL_ARG_SRC, memory_of(x->view())}},
                  {},
                  workload.new_result(activation_type),
                  x};
  Weights& weights = workload.weights;
  dnnl::post_ops post_ops;
  if (!weights.is_layer) post_ops.append_sum();
  product.attributes.set_post_ops(post_ops);
  return implement(
      product, weight_type, [&] { return memory_of(weights.in_by_out()); }, weights.rotations, weights.is_layer);
}

/// A row-major copy as T, which is f32 or u8. Codes get `offset` added.
template <class T>
memory copied(const ConstMatrixView& view, int offset = 0) {
  const auto type = std::is_same_v<T, float> ? memory::data_type::f32 : memory::data_type::u8;
  const memory copy({{view.rows, view.cols}, type, memory::format_tag::ab}, engine());
  auto* to = static_cast<T*>(copy.get_data_handle());
  for (std::int64_t row = 0; row < view.rows; ++row) {
    for (std::int64_t col = 0; col < view.cols; ++col) {
      *to++ = detail::is_code(view.dtype) ? static_cast<T>(*kernel::address<std::int8_t>(view, row, col) + offset)
                                          : static_cast<T>(kernel::load_float(view, row, col));
    }
  }
  return copy;
}

/// `floats` is the type of the result, and of the activations unless they are codes. VNNI takes those best unsigned.
std::optional<Implementation> onednn_implementation(const QuantizedWorkload& workload, DType floats, bool as_unsigned) {
  const QuantizedView weight = workload.layer.weight;
  const DType codes = weight.codes.dtype;
  Product product{concat("oneDNN ", as_unsigned ? "u8*" : "", name(codes), " to ", name(floats)),
                  {},
                  {},
                  workload.new_result(floats)};
  product.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = copied<float>(weight.scales.transposed());
  if (weight.scales.cols > 1) {
    product.attributes.set_scales(DNNL_ARG_WEIGHTS, 0b11, {weight.granularity.cols, 1});
  } else {
    product.attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0b10);
  }
  if (workload.x_codes) {
    const QuantizedView x = *workload.x_codes;
    product.attributes.set_scales_mask(DNNL_ARG_SRC, 0);
    product.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC] = copied<float>(x.scales);
    product.arguments[DNNL_ARG_SRC] = memory_of(x.codes);
    if (as_unsigned) {
      static std::int32_t zero_point = 128;
      product.attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
      product.arguments[DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC] = {
          {{1}, memory::data_type::s32, memory::format_tag::a}, engine(), &zero_point};
      product.arguments[DNNL_ARG_SRC] = copied<std::uint8_t>(x.codes, zero_point);
    }
  } else {
    const auto x = std::make_shared<Matrix>(converted(workload.x, floats));
    using enum dnnl::fpmath_mode;
    product.attributes.set_fpmath_mode(floats == DType::bf16  ? bf16
                                       : floats == DType::f16 ? f16
                                                              : strict,
                                       /*apply_to_int=*/true);
    product.arguments[DNNL_ARG_SRC] = memory_of(x->view());
    product.source_owner = x;
  }
  // oneDNN reorders only floats into every layout of int4.
  const auto weights = [&] {
    return codes == DType::int4 ? copied<float>(weight.codes.transposed()) : memory_of(weight.codes.transposed());
  };
  return implement(product, codes, weights, workload.layer.peer_rotations, true);
}

#ifdef HALFTILE_WITH_OPENBLAS
Implementation openblas_implementation(const Workload& workload) {
  const Rotation& rotation = workload.rotation("halftile", [&] { return Rotation(workload.weights.matrix, {}); });
  const auto result = workload.new_result(DType::f32);
  const auto call = [&workload, &rotation, y = result->view()](int copy, void* /*stream*/) {
    const auto* x = static_cast<const float*>(workload.x.view().data);
    const auto* w = reinterpret_cast<const float*>(rotation.data(copy));
    auto* out = static_cast<float*>(y.data);
    const auto m = static_cast<blasint>(y.rows);
    const auto n = static_cast<blasint>(y.cols);
    const auto k = static_cast<blasint>(workload.x.view().cols);
    if (!workload.weights.is_layer) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, x, k, w, n, 1, out, n);
    } else if (m == 1) {
      cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, w, k, x, 1, 0, out, 1);
    } else {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, x, k, w, k, 0, out, n);
    }
  };
  return {{"OpenBLAS", openblas_get_corename()}, {call, workload.copies(rotation)}, result};
}
#endif

}  // namespace

std::vector<Implementation> peer_implementations(const Workload& workload) {
  const DType dtype = workload.x.view().dtype;
  std::vector<Implementation> implementations;
  const auto add = [&](std::optional<Implementation> implementation) {
    if (implementation) implementations.push_back(std::move(*implementation));
  };
  if (dtype != DType::f32) {
    add(onednn_implementation(workload, dtype, dtype));
    add(onednn_implementation(workload, DType::f32, dtype));
  }
  add(onednn_implementation(workload, DType::f32, DType::f32));
#ifdef HALFTILE_WITH_OPENBLAS
  if (dtype == DType::f32) add(openblas_implementation(workload));
#endif
  return implementations;
}

std::vector<Implementation> peer_implementations(const QuantizedWorkload& workload) {
  std::vector<Implementation> implementations;
  const QuantizedLayer& layer = workload.layer;
  if (layer.scheme.codes == DType::fp8) return implementations;
  for (const DType floats : std::set{layer.floats, DType::f32}) {
    for (const bool as_unsigned : std::set{false, layer.scheme.quantized_activations}) {
      if (auto implementation = onednn_implementation(workload, floats, as_unsigned))
        implementations.push_back(std::move(*implementation));
    }
  }
  return implementations;
}

std::string peer_versions() {
  std::string versions =
      concat("oneDNN ", dnnl::version()->major, ".", dnnl::version()->minor, ".", dnnl::version()->patch);
#ifdef HALFTILE_WITH_OPENBLAS
  versions += concat(", ", openblas_get_config());
#endif
  return versions;
}

}  // namespace halftile::bench
