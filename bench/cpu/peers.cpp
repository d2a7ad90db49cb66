#include <optional>

#include <dnnl.hpp>
#ifdef HALFTILE_WITH_OPENBLAS
#include <cblas.h>
#endif

#include "core/fail.hpp"
#include "implementation.hpp"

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
  detail::fail(Error::Kind::type, "the oneDNN baseline does not take ", name(dtype));
}

memory memory_of(const ConstMatrixView& view) {
  const memory::desc desc({view.rows, view.cols}, type_of(view.dtype), memory::dims{view.row_stride, view.col_stride});
  return {desc, engine(), const_cast<void*>(view.data)};
}

Rotation prepack(const Weights& weights, const memory::desc& desc) {
  memory plain = memory_of(weights.in_by_out());
  Buffer bytes(desc.get_size());
  memory reordered(desc, engine(), bytes.data());
  dnnl::stream stream(engine());
  dnnl::reorder(plain, reordered).execute(stream, plain, reordered);
  stream.wait();
  return {bytes.bytes(), {}};
}

std::optional<Implementation> onednn_implementation(const Workload& workload, DType activation_type,
                                                    DType weight_type) {
  const auto x = std::make_shared<Matrix>(converted(workload.x, activation_type));
  const auto result = workload.new_result(activation_type);
  const memory source = memory_of(x->view());
  const memory target = memory_of(result->view());
  const ConstMatrixView weight = workload.weights.in_by_out();
  dnnl::post_ops post_ops;
  if (!workload.weights.is_layer) post_ops.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(post_ops);
  const dnnl::matmul::primitive_desc primitive(
      engine(), source.get_desc(), {{weight.rows, weight.cols}, type_of(weight_type), memory::format_tag::any},
      target.get_desc(), attributes, /*allow_empty=*/true);
  if (!primitive || std::string_view(primitive.impl_info_str()).starts_with("ref")) return {};

  memory::desc desc = primitive.weights_desc();
  const std::vector<std::uint8_t> key = desc.get_blob();
  const Rotation& rotation =
      workload.rotation({key.begin(), key.end()}, [&] { return prepack(workload.weights, desc); });
  const memory reordered(desc, engine(), nullptr);
  const std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, reordered}, {DNNL_ARG_DST, target}};
  const auto call = [&rotation, x, reordered, arguments, product = dnnl::matmul(primitive),
                     stream = dnnl::stream(engine())](int copy, void* /*stream*/) mutable {
    reordered.set_data_handle(const_cast<std::byte*>(rotation.data(copy)));
    product.execute(stream, arguments);
    stream.wait();
  };
  return Implementation{{concat("oneDNN ", name(activation_type), "*", name(weight_type)), primitive.impl_info_str()},
                        {call, workload.copies(rotation)},
                        result};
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

std::string peer_versions() {
  std::string versions =
      concat("oneDNN ", dnnl::version()->major, ".", dnnl::version()->minor, ".", dnnl::version()->patch);
#ifdef HALFTILE_WITH_OPENBLAS
  versions += concat(", ", openblas_get_config());
#endif
  return versions;
}

}  // namespace halftile::bench
