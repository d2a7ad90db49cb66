// The dense peer. It is column-major, so it sees each row-major matrix as its transpose.
#include <type_traits>

#include <cublasLt.h>

#include "core/fail.hpp"
#include "implementation.hpp"

namespace halftile::bench {
namespace {

constexpr int kMaxCandidates = 16;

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
  return create(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayoutCreate,
                view.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF, view.cols, view.rows, view.row_stride);
}

/// A layer is yᵀ = (weightᵀ)ᵀ·xᵀ, and a plain product is Dᵀ = Bᵀ·Aᵀ + Xᵀ.
class Product {
 public:
  explicit Product(const Workload& workload)
      : workload_(workload),
        operation_(create(cublasLtMatmulDescDestroy, cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        first_(layout_of(workload.unpadded_input())),
        second_(layout_of(workload.weights.dense.view())),
        result_(layout_of(workload.output->view())) {
    if (!workload.kind.is_layer()) return;
    first_.swap(second_);
    const cublasOperation_t transpose = CUBLAS_OP_T;
    check(cublasLtMatmulDescSetAttribute(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof(transpose)));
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

  void run(const cublasLtMatmulAlgo_t& algorithm, int copy, void* stream) const {
    const void* first = workload_.input.view().data;
    const void* second = workload_.weights.rotation.data(copy);
    if (workload_.kind.is_layer()) std::swap(first, second);
    void* const result = workload_.output->view().data;
    const void* const addend = workload_.kind.addend ? workload_.term.view().data : result;
    const float alpha = 1;
    const float beta = workload_.kind.addend ? 1 : 0;
    check(cublasLtMatmul(library(), operation_.get(), &alpha, first, first_.get(), second, second_.get(), &beta, addend,
                         result_.get(), result, result_.get(), &algorithm, peer_workspace().data(),
                         peer_workspace().size(), static_cast<cudaStream_t>(stream)));
  }

 private:
  const Workload& workload_;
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
    candidates.emplace_back([&workload, product, result, rank = candidates.size()] {
      check(result.state);
      const auto call = [product, result](int copy, void* stream) { product.run(result.algo, copy, stream); };
      return Implementation{
          detail::concat("candidate ", rank), {call, workload.weights.rotation.copies()}, workload.output};
    });
  }
  return candidates;
}

std::string cublaslt_version() { return std::to_string(cublasLtGetVersion()); }

}  // namespace halftile::bench
