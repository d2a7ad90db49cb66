// The dense peer. It is column-major, so it sees each row-major matrix as its transpose.
#include <type_traits>

#include <cublasLt.h>

#include "core/fail.hpp"
#include "implementation.hpp"

namespace halftile::bench {
namespace {

constexpr int kMaxCandidates = 16;
constexpr float kFp8Alpha = 0x1p-16F;  // It keeps the sums of codes within f16.

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) detail::fail(Error::Kind::device, "cuBLASLt: ", cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Create, class... Arguments>
Owned<Handle> create(cublasStatus_t (*destroy)(Handle), Create function, Arguments... arguments) {
  Handle handle = nullptr;
  check(function(&handle, arguments...));
  return {handle, destroy};
}

cublasLtHandle_t library() {
  static cublasLtHandle_t handle = nullptr;
  if (handle == nullptr) check(cublasLtCreate(&handle));
  return handle;
}

Owned<cublasLtMatrixLayout_t> layout_of(ConstMatrixView view) {
  return create(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayoutCreate, cuda_type(view.dtype), view.cols, view.rows,
                view.row_stride);
}

/// A layer is yᵀ = (weightᵀ)ᵀ·xᵀ, and a plain product is Dᵀ = Bᵀ·Aᵀ + Xᵀ. Codes are multiplied in the library's
/// fastest way, without the scales of their rows; int8 then gives i32.
class Product {
 public:
  explicit Product(const Workload& workload)
      : workload_(workload),
        weights_(workload.weights.dense_rotation()),
        is_int8_(workload.peer_input().dtype == DType::int8),
        alpha_(workload.peer_input().dtype == DType::fp8 ? kFp8Alpha : 1),
        output_(is_int8_ ? std::make_shared<Output>(DType::i32, workload.shape.n, workload.shape.m, true)
                         : workload.output),
        operation_(create(cublasLtMatmulDescDestroy, cublasLtMatmulDescCreate,
                          is_int8_ ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, is_int8_ ? CUDA_R_32I : CUDA_R_32F)),
        first_(layout_of(workload.peer_input())),
        second_(layout_of(workload.weights.dense.view())),
        result_(layout_of(output_->view())) {
    if (!workload.kind.is_layer()) return;
    first_.swap(second_);
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (workload.kind.fast_accumulation) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  }

  [[nodiscard]] Implementation with(const cublasLtMatmulAlgo_t& algorithm, const std::string& note) const {
    const auto call = [product = *this, algorithm](int copy, void* stream) { product.run(algorithm, copy, stream); };
    return {note, {call, weights_.copies()}, output_, workload_.tokens ? std::optional<double>(alpha_) : std::nullopt};
  }

  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> heuristic(int wanted) const {
    const auto preference = create(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreferenceCreate);
    const std::uint64_t bytes = peer_workspace().size();
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes,
                                               sizeof(bytes)));
    std::vector<cublasLtMatmulHeuristicResult_t> results(wanted);
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(library(), operation_.get(), first_.get(), second_.get(), result_.get(),
                                         result_.get(), preference.get(), wanted, results.data(), &found));
    results.resize(found);
    return results;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof(value)));
  }

  void run(const cublasLtMatmulAlgo_t& algorithm, int copy, void* stream) const {
    const void* first = workload_.peer_input().data;
    const void* second = weights_.data(copy);
    if (workload_.kind.is_layer()) std::swap(first, second);
    void* const result = output_->view().data;
    const void* const addend = workload_.kind.addend ? workload_.term.view().data : result;
    const std::int32_t one = 1;
    const void* const alpha = is_int8_ ? static_cast<const void*>(&one) : &alpha_;
    const float beta = workload_.kind.addend ? 1 : 0;  // Zero has the same bits as an integer.
    check(cublasLtMatmul(library(), operation_.get(), alpha, first, first_.get(), second, second_.get(), &beta, addend,
                         result_.get(), result, result_.get(), &algorithm, peer_workspace().data(),
                         peer_workspace().size(), static_cast<cudaStream_t>(stream)));
  }

  const Workload& workload_;
  const measure::Rotation& weights_;
  bool is_int8_;
  float alpha_;
  std::shared_ptr<Output> output_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> first_;
  Owned<cublasLtMatrixLayout_t> second_;
  Owned<cublasLtMatrixLayout_t> result_;
};

}  // namespace

std::vector<Candidate> cublaslt_candidates(const Workload& workload, Tuning tuning) {
  const Product product(workload);
  std::vector<Candidate> candidates;
  for (const auto& result : product.heuristic(tuning == Tuning::first ? 1 : kMaxCandidates)) {
    candidates.emplace_back([product, result, rank = candidates.size()] {
      check(result.state);
      return product.with(result.algo, detail::concat("candidate ", rank));
    });
  }
  return candidates;
}

std::string cublaslt_version() { return std::to_string(cublasLtGetVersion()); }

}  // namespace halftile::bench
