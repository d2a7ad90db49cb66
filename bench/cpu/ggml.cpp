// ggml's Q4_0 and Q8_0, as llama.cpp runs them. Their blocks of 32 get the codes and scales of halftile's weight. ggml
// takes f32 activations, and rounds them to 8 bits within the timed call.
#include <omp.h>

#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "quantized.hpp"

namespace halftile::bench {
namespace {

constexpr int kBlock = 32;

/// A block is an f16 scale and then the codes. In Q4_0 they have 8 added, and byte i holds the codes i and i + 16.
std::vector<std::uint8_t> blocks_of(const QuantizedView& weight) {
  std::vector<std::uint8_t> bytes;
  for (std::int64_t row = 0; row < weight.codes.rows; ++row) {
    for (std::int64_t col = 0; col < weight.codes.cols; col += kBlock) {
      const std::int64_t group = weight.scales.cols > 1 ? col / weight.granularity.cols : 0;
      const ggml_fp16_t scale = ggml_fp32_to_fp16(kernel::load_float(weight.scales, row, group));
      bytes.insert(bytes.end(), {static_cast<std::uint8_t>(scale), static_cast<std::uint8_t>(scale >> 8)});
      const auto* const codes = kernel::address<std::int8_t>(weight.codes, row, col);
      if (weight.codes.dtype == DType::int8) {
        bytes.insert(bytes.end(), codes, codes + kBlock);
      } else {
        for (int i = 0; i < kBlock / 2; ++i) bytes.push_back((codes[i] + 8) | (codes[i + kBlock / 2] + 8) << 4);
      }
    }
  }
  return bytes;
}

/// Plain memory, and then the kinds in which ggml repacks a weight for this CPU.
std::vector<ggml_backend_buffer_type_t> buffer_types() {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto extra = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  std::vector types{ggml_backend_cpu_buffer_type()};
  for (auto* type = extra(ggml_backend_reg_dev_get(cpu, 0)); *type != nullptr; ++type) types.push_back(*type);
  return types;
}

/// A graph for each copy of the weight.
struct Graphs {
  ggml_backend_ptr backend{ggml_backend_cpu_init()};
  ggml_context_ptr weights;
  ggml_context_ptr products;
  ggml_backend_buffer_ptr memory;
  std::vector<ggml_cgraph*> graphs;
};

}  // namespace

std::vector<Implementation> ggml_implementations(const QuantizedWorkload& workload) {
  const QuantizedView weight = workload.layer.weight;
  const Scheme scheme = workload.layer.scheme;
  if (scheme.codes == DType::fp8 || scheme.quantized_activations || weight.codes.cols % kBlock != 0) return {};
  ggml_log_set([](ggml_log_level /*level*/, const char* /*text*/, void* /*data*/) {}, nullptr);
  const ggml_type type = scheme.codes == DType::int4 ? GGML_TYPE_Q4_0 : GGML_TYPE_Q8_0;
  const std::vector<std::uint8_t> blocks = blocks_of(weight);
  const auto x = std::make_shared<measure::Matrix>(converted(workload.x, DType::f32));
  const measure::Reference reference(x->view(), workload.layer.values.view().transposed(), {}, 0x1p-5);
  const int copies = workload.layer.rotation.copies();

  std::vector<Implementation> implementations;
  for (ggml_backend_buffer_type_t buffer_type : buffer_types()) {
    const auto state = std::make_shared<Graphs>();
    const auto result = workload.new_result(DType::f32);
    const std::size_t overhead = (copies + 1) * (ggml_tensor_overhead() + ggml_graph_overhead_custom(4, false));
    state->weights.reset(ggml_init({overhead, nullptr, true}));
    state->products.reset(ggml_init({overhead, nullptr, true}));
    ggml_tensor* const tokens =
        ggml_new_tensor_2d(state->products.get(), GGML_TYPE_F32, x->view().cols, x->view().rows);
    tokens->data = x->view().data;
    std::vector<ggml_tensor*> products;
    for (int copy = 0; copy < copies; ++copy) {
      ggml_tensor* const w = ggml_new_tensor_2d(state->weights.get(), type, weight.codes.cols, weight.codes.rows);
      products.push_back(ggml_mul_mat(state->products.get(), w, tokens));
    }
    state->memory.reset(ggml_backend_alloc_ctx_tensors_from_buft(state->weights.get(), buffer_type));
    if (!ggml_backend_supports_op(state->backend.get(), products.front())) continue;
    for (ggml_tensor* const product : products) {
      ggml_backend_tensor_set(product->src[0], blocks.data(), 0, blocks.size());
      product->data = result->view().data;
      state->graphs.push_back(ggml_new_graph_custom(state->products.get(), 4, false));
      ggml_build_forward_expand(state->graphs.back(), product);
    }
    ggml_backend_cpu_set_n_threads(state->backend.get(), omp_get_max_threads());
    const auto call = [state, x](int copy, void* /*stream*/) {
      ggml_backend_graph_compute(state->backend.get(), state->graphs[copy]);
    };
    const std::string name = detail::concat("ggml ", ggml_type_name(type), " ", ggml_backend_buft_name(buffer_type));
    implementations.push_back({{name, ggml_version()}, {call, copies}, result});
    implementations.back().check(reference);
  }
  return implementations;
}

}  // namespace halftile::bench
