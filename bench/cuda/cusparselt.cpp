// The sparse peer. It always writes a row-major m x n result: for a layer that is the transpose, which it prefers.
#include <optional>

#include <cusparseLt.h>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "implementation.hpp"
#include "kernels.hpp"

namespace halftile::bench {
namespace {

constexpr std::uint32_t kAlignment = 16;
constexpr std::int64_t kWeightMultiple = 16;
constexpr float kBeta = 0;

void check(cusparseStatus_t status) {
  if (status != CUSPARSE_STATUS_SUCCESS) {
    detail::fail(Error::Kind::device, "cuSPARSELt: ", cusparseLtGetErrorString(status));
  }
}

const cusparseLtHandle_t* library() {
  static const cusparseLtHandle_t* const handle = [] {
    static cusparseLtHandle_t storage;
    check(cusparseLtInit(&storage));
    return &storage;
  }();
  return handle;
}

/// One of the library's objects, which stays in one place because the others point to it.
template <class Object, cusparseStatus_t (*kDestroy)(const Object*)>
class Pinned {
 public:
  template <class Init, class... Arguments>
  explicit Pinned(Init init, Arguments... arguments) {
    check(init(library(), &object_, arguments...));
  }
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() { kDestroy(&object_); }

  [[nodiscard]] Object* get() { return &object_; }

 private:
  Object object_{};
};

using Descriptor = Pinned<cusparseLtMatDescriptor_t, cusparseLtMatDescriptorDestroy>;

/// Codes are multiplied without the scales of their rows, and this keeps their sums within f16.
float alpha_of(const Workload& workload) { return workload.tokens ? 0x1p-16F : 1; }

template <class Init, class... Rest>
Descriptor describe_matrix(Init init, ConstMatrixView view, Rest... rest) {
  return Descriptor(init, view.rows, view.cols, view.row_stride, kAlignment, cuda_type(view.dtype), CUSPARSE_ORDER_ROW,
                    rest...);
}

class Plan {
 public:
  /// Without an id, the algorithm is the default.
  Plan(const Workload& workload, MatrixView result, std::optional<int> id)
      : workload_(workload),
        result_(result),
        alpha_(alpha_of(workload)),
        a_(describe_matrix(cusparseLtStructuredDescriptorInit, workload.weights.dense.view(),
                           CUSPARSELT_SPARSITY_50_PERCENT)),
        b_(describe_matrix(cusparseLtDenseDescriptorInit, workload.padded_peer_input())),
        d_(describe_matrix(cusparseLtDenseDescriptorInit, result)),
        selection_(cusparseLtMatmulAlgSelectionInit, describe_product(), CUSPARSELT_MATMUL_ALG_DEFAULT),
        plan_(cusparseLtMatmulPlanInit, &product_, select(id)) {}

  [[nodiscard]] int attribute(cusparseLtMatmulAlgAttribute_t which) {
    int value = 0;
    check(cusparseLtMatmulAlgGetAttribute(library(), selection_.get(), which, &value, sizeof(value)));
    return value;
  }

  /// Lets the library choose the algorithm, and how to split K.
  void search() {
    check_workspace();
    Buffer packed = pack();
    cudaStream_t stream = nullptr;
    check(cusparseLtMatmulSearch(library(), plan_.get(), &alpha_, packed.data(), workload_.padded_peer_input().data,
                                 &kBeta, result_.data, result_.data, peer_workspace().data(), &stream, 1));
    synchronize(kGpu);
  }

  /// An algorithm may have a packing of its own, so each packs the weight. Those that agree share one rotation.
  std::shared_ptr<const measure::Rotation> prepare() {
    check_workspace();
    Buffer packed = pack();
    std::shared_ptr<const measure::Rotation>& last = workload_.weights.peer_rotation;
    if (!last || last->bytes() < packed.size() || !same_bytes(last->data(0), packed.data(), packed.size())) {
      last = std::make_shared<const measure::Rotation>(packed.bytes(), kGpu);
    }
    return last;
  }

  void run(const void* packed, void* stream) {
    auto* queue = static_cast<cudaStream_t>(stream);
    check(cusparseLtMatmul(library(), plan_.get(), &alpha_, packed, workload_.padded_peer_input().data, &kBeta,
                           result_.data, result_.data, peer_workspace().data(), &queue, 1));
    // The library fuses GELU only for 8-bit inputs.
    if (workload_.kind.bias_gelu) launch_gelu(result_, stream);
  }

 private:
  const cusparseLtMatmulDescriptor_t* describe_product() {
    const auto b_operation =
        workload_.kind.is_layer() ? CUSPARSE_OPERATION_TRANSPOSE : CUSPARSE_OPERATION_NON_TRANSPOSE;
    check(cusparseLtMatmulDescriptorInit(
        library(), &product_, CUSPARSE_OPERATION_NON_TRANSPOSE, b_operation, a_.get(), b_.get(), d_.get(), d_.get(),
        workload_.peer_input().dtype == DType::int8 ? CUSPARSE_COMPUTE_32I : CUSPARSE_COMPUTE_32F));
    if (workload_.kind.bias_gelu) {
      const void* const bias = workload_.term.view().data;
      check(
          cusparseLtMatmulDescSetAttribute(library(), &product_, CUSPARSELT_MATMUL_BIAS_POINTER, &bias, sizeof(bias)));
    }
    return &product_;
  }

  const cusparseLtMatmulAlgSelection_t* select(std::optional<int> id) {
    if (id) {
      check(cusparseLtMatmulAlgSetAttribute(library(), selection_.get(), CUSPARSELT_MATMUL_ALG_CONFIG_ID, &*id,
                                            sizeof(*id)));
    }
    return selection_.get();
  }

  void check_workspace() {
    std::size_t bytes = 0;
    check(cusparseLtMatmulGetWorkspace(library(), plan_.get(), &bytes));
    if (bytes > peer_workspace().size()) detail::fail(Error::Kind::memory, "it needs a workspace of ", bytes, " bytes");
  }

  Buffer pack() {
    std::size_t packed_bytes = 0;
    std::size_t scratch_bytes = 0;
    check(cusparseLtSpMMACompressedSize(library(), plan_.get(), &packed_bytes, &scratch_bytes));
    Buffer packed(packed_bytes, kGpu);
    Buffer large_scratch(scratch_bytes > peer_workspace().size() ? scratch_bytes : 0, kGpu);
    fill_zero(packed.bytes());  // Padding that it skips must not make equal packings differ.
    check(cusparseLtSpMMACompress(library(), plan_.get(), workload_.weights.dense.view().data, packed.data(),
                                  large_scratch.size() != 0 ? large_scratch.data() : peer_workspace().data(), nullptr));
    synchronize(kGpu);
    return packed;
  }

  const Workload& workload_;
  MatrixView result_;
  float alpha_;
  Descriptor a_;
  Descriptor b_;
  Descriptor d_;
  cusparseLtMatmulDescriptor_t product_{};
  Pinned<cusparseLtMatmulAlgSelection_t, cusparseLtMatmulAlgSelectionDestroy> selection_;
  Pinned<cusparseLtMatmulPlan_t, cusparseLtMatmulPlanDestroy> plan_;
};

Implementation implementation_of(const Workload& workload, const std::shared_ptr<Output>& output, std::optional<int> id,
                                 bool search) {
  const auto plan = std::make_shared<Plan>(workload, output->view(), id);
  if (search) plan->search();
  const auto rotation = plan->prepare();
  return {detail::concat(search ? "searched " : "", "algorithm ", plan->attribute(CUSPARSELT_MATMUL_ALG_CONFIG_ID)),
          {[plan, rotation](int copy, void* stream) { plan->run(rotation->data(copy), stream); }, rotation->copies()},
          output,
          workload.tokens ? std::optional<double>(alpha_of(workload)) : std::nullopt};
}

}  // namespace

std::vector<Candidate> cusparselt_candidates(const Workload& workload, Tuning tuning) {
  const auto [m, n, k] = workload.shape;
  const std::int64_t padded_n = kernel::round_up(n, workload.kind.token_multiple());
  if (m % kWeightMultiple != 0 || k % kWeightMultiple != 0 || (!workload.kind.is_layer() && padded_n != n)) {
    detail::fail(Error::Kind::value, "it refuses these sizes");
  }
  const auto output = std::make_shared<Output>(workload.dtype(), m, padded_n, false);
  std::vector<Candidate> candidates;
  const auto add = [&](std::optional<int> id, bool search) {
    candidates.emplace_back([=, &workload] { return implementation_of(workload, output, id, search); });
  };
  add({}, false);
  if (tuning == Tuning::first) return candidates;
  const int ids = Plan(workload, output->view(), {}).attribute(CUSPARSELT_MATMUL_ALG_CONFIG_MAX_ID);
  for (int id = 0; id < ids; ++id) add(id, false);
  if (tuning == Tuning::best) add({}, true);
  return candidates;
}

std::string cusparselt_version() {
  const auto part = [](libraryPropertyType which) {
    int value = 0;
    check(cusparseLtGetProperty(which, &value));
    return value;
  };
  return detail::concat(part(MAJOR_VERSION), ".", part(MINOR_VERSION), ".", part(PATCH_LEVEL));
}

}  // namespace halftile::bench
