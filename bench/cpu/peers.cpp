#include <optional>

#include <dnnl.hpp>
#ifdef HALFTILE_WITH_OPENBLAS
#include <cblas.h>
#endif

#include "core/fail.hpp"
#include "entrant.hpp"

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
  return dtype == DType::f32 ? Type::f32 : dtype == DType::f16 ? Type::f16 : Type::bf16;
}

memory memory_of(const ConstMatrixView& view) {
  const memory::desc layout({view.rows, view.cols}, type_of(view.dtype),
                            memory::dims{view.row_stride, view.col_stride});
  return {layout, engine(), const_cast<void*>(view.data)};
}

Rotation prepack(const Weights& weights, const memory::desc& layout) {
  memory plain = memory_of(weights.in_by_out());
  Buffer bytes(layout.get_size());
  memory packed(layout, engine(), bytes.data());
  dnnl::stream stream(engine());
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  stream.wait();
  return {bytes.bytes(), {}};
}

std::optional<Entrant> onednn_entrant(const Workload& workload, DType activation_type, DType weight_type) {
  const auto x = std::make_shared<Matrix>(converted(workload.x, activation_type));
  const auto result = workload.new_result(activation_type);
  const memory source = memory_of(x->view());
  const memory target = memory_of(result->view());
  const ConstMatrixView weight = workload.weights.in_by_out();
  dnnl::post_ops post_ops;
  if (!workload.weights.is_layer) post_ops.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(post_ops);
  const dnnl::matmul::primitive_desc plan(engine(), source.get_desc(),
                                          {{weight.rows, weight.cols}, type_of(weight_type), memory::format_tag::any},
                                          target.get_desc(), attributes, /*allow_empty=*/true);
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return {};

  memory::desc layout = plan.weights_desc();
  const std::vector<std::uint8_t> key = layout.get_blob();
  const Rotation& rotation =
      workload.rotation({key.begin(), key.end()}, [&] { return prepack(workload.weights, layout); });
  const memory packed(layout, engine(), nullptr);
  const std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, target}};
  const auto call = [&rotation, x, packed, arguments, product = dnnl::matmul(plan), stream = dnnl::stream(engine())](
                        int copy, void* /*stream*/) mutable {
    packed.set_data_handle(const_cast<std::byte*>(rotation.data(copy)));
    product.execute(stream, arguments);
    stream.wait();
  };
  return Entrant{{concat("oneDNN ", name(activation_type), "*", name(weight_type)), plan.impl_info_str()},
                 {call, workload.copies(rotation)},
                 result};
}

#ifdef HALFTILE_WITH_OPENBLAS
Entrant openblas_entrant(const Workload& workload) {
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

std::vector<Entrant> peer_entrants(const Workload& workload) {
  const DType dtype = workload.x.view().dtype;
  std::vector<Entrant> entrants;
  const auto add = [&](std::optional<Entrant> entrant) {
    if (entrant) entrants.push_back(std::move(*entrant));
  };
  if (dtype != DType::f32) {
    add(onednn_entrant(workload, dtype, dtype));
    add(onednn_entrant(workload, DType::f32, dtype));
  }
  add(onednn_entrant(workload, DType::f32, DType::f32));
#ifdef HALFTILE_WITH_OPENBLAS
  if (dtype == DType::f32) add(openblas_entrant(workload));
#endif
  return entrants;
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
