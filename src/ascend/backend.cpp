#include "ascend/backend.hpp"

#include <cstring>
#include <memory>

#include <halftile/kernel/element.hpp>

#include "ascend/launch.hpp"
#include "core/fail.hpp"
#include "host/runtime.hpp"

namespace halftile::ascend {
namespace {

using detail::Problem;

constexpr std::string_view kKernel = "cube";

// A chip has 20 or 24. With few, small products already give each core several tiles.
constexpr int kCubeCores = 4;

void copy_elements(const ConstMatrixView& from, const ConstMatrixView& to) {
  const std::int64_t size = size_of(from.dtype);
  const auto at = [size](const ConstMatrixView& view, std::int64_t row, std::int64_t col) {
    return static_cast<std::byte*>(const_cast<void*>(view.data)) +
           (row * view.row_stride + col * view.col_stride) * size;
  };
  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t col = 0; col < from.cols; ++col) std::memcpy(at(to, row, col), at(from, row, col), size);
  }
}

/// A problem with the strides that the kernel takes. An operand with others goes through scratch memory, as on a GPU.
class Staged {
 public:
  /// Without `scratch`, this only finds how much it needs.
  Staged(const Problem& given, std::byte* scratch) : problem_(given), scratch_(scratch) {
    ConstMatrixView d = given.d;
    ConstMatrixView& addend = problem_.epilogue.addend;
    ConstMatrixView& bias = problem_.epilogue.bias;
    for (ConstMatrixView* view : std::initializer_list<ConstMatrixView*>{&problem_.a, &problem_.b, &d, &addend}) {
      if (view->rows <= 1) view->row_stride = 1;
      if (view->cols <= 1) view->col_stride = 1;
    }
    for (ConstMatrixView* factor : {&problem_.a, &problem_.b}) {
      if (factor->row_stride != 1 && factor->col_stride != 1) stage_input(*factor, true);
    }
    if (d.row_stride != 1 && d.col_stride != 1) d = allocate_like(d, true);
    problem_.d = {const_cast<void*>(d.data), d.dtype, d.rows, d.cols, d.row_stride, d.col_stride, d.device};
    const bool by_rows = d.col_stride == 1;
    if (addend.data != nullptr && (by_rows ? addend.col_stride : addend.row_stride) != 1) stage_input(addend, by_rows);
    // One of the bias's strides is zero, so their sum is the other.
    if (const std::int64_t step = bias.row_stride + bias.col_stride; bias.data != nullptr && step != 0 && step != 1) {
      const bool by_column = bias.col_stride != 0;
      (by_column ? bias.rows : bias.cols) = 1;
      stage_input(bias, by_column);
      (by_column ? bias.row_stride : bias.col_stride) = 0;
    }
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return used_; }

 private:
  ConstMatrixView allocate_like(ConstMatrixView view, bool by_rows) {
    view.data = scratch_ == nullptr ? nullptr : scratch_ + used_;
    view.row_stride = by_rows ? view.cols : 1;
    view.col_stride = by_rows ? 1 : view.rows;
    used_ += kernel::round_up<std::size_t>(view.rows * view.cols * size_of(view.dtype), detail::kAlignment);
    return view;
  }

  void stage_input(ConstMatrixView& view, bool by_rows) {
    const ConstMatrixView copy = allocate_like(view, by_rows);
    if (scratch_ != nullptr) copy_elements(view, copy);
    view = copy;
  }

  Problem problem_;
  std::byte* scratch_;
  std::size_t used_ = workspace_bytes(kCubeCores);  // The kernel's own workspace comes first.
};

class Multiplier final : public detail::Multiplier {
 public:
  explicit Multiplier(const detail::Runtime& runtime)
      : detail::Multiplier({row_for(DType::f16), row_for(DType::bf16)}), runtime_(runtime) {}

  [[nodiscard]] detail::Support supports(const Problem& problem) const override {
    if (!problem.batch.is_one_product()) return {"has no kernels for batches, groups or gates: use another device"};
    const Activation activation = problem.epilogue.activation;
    if (activation == Activation::none || activation == Activation::relu) return {};
    return {
        detail::concat("cannot fuse ", name(activation), ": it has only relu, so apply that activation to the result")};
  }

  [[nodiscard]] std::string kernel_name(const Problem& /*problem*/, const Context& context) const override {
    check_kernel(context);
    return std::string(kKernel);
  }

  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Context& context) const override {
    check_kernel(context);
    return Staged(problem, nullptr).scratch_bytes();
  }

  void multiply(const Problem& problem, const Context& context) const override {
    const detail::Scratch scratch(runtime_, scratch_bytes(problem, context), context);
    const Staged staged(problem, scratch.data());
    prepare_launch(staged.problem(), kCubeCores, scratch.data()).run();
    if (staged.problem().d.data != problem.d.data) copy_elements(staged.problem().d, problem.d);
  }

 private:
  static detail::KernelRow row_for(DType dtype) { return {kKernel, {detail::dense(dtype), detail::dense(dtype)}}; }

  void check_kernel(const Context& context) const {
    if (!context.kernel.empty() && context.kernel != kKernel) fail_unknown_kernel(context);
  }

  const detail::Runtime& runtime_;
};

}  // namespace

detail::Backend make_emulated_backend() {
  auto runtime = std::make_unique<detail::HostRuntime>(
      "Huawei Atlas A2 emulated on the CPU (its times say nothing of the chip's)");
  auto multiplier = std::make_unique<Multiplier>(*runtime);
  return {.runtime = std::move(runtime), .packer = nullptr, .multiplier = std::move(multiplier)};
}

}  // namespace halftile::ascend
