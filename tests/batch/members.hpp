// Matrices of one shape in one guarded allocation, full of small integers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <halftile/batch.hpp>

#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "gpu/select/multiplier.hpp"
#include "support/matrix.hpp"
#include "support/random.hpp"

namespace halftile::test {

/// They lie one after another along the side that is not contiguous.
class Members {
 public:
  Members(Device device, DType dtype, std::int64_t count, std::int64_t rows, std::int64_t cols, std::uint64_t seed,
          Order order = Order::row_major, Spacing spacing = Spacing::padded, bool sparse = false)
      : count_(count),
        rows_(rows),
        cols_(cols),
        by_rows_(order == Order::row_major),
        all_(device, dtype, by_rows_ ? count * rows : rows, by_rows_ ? cols : count * cols, order, spacing) {
    all_.fill([&](std::int64_t row, std::int64_t col) {
      return sparse && !is_kept(seed, row, col) ? 0 : small_integer(hash(seed, row, col));
    });
  }

  [[nodiscard]] double at(std::int64_t member, std::int64_t row, std::int64_t col) const {
    return by_rows_ ? all_.at(member * rows_ + row, col) : all_.at(row, member * cols_ + col);
  }

  [[nodiscard]] StackView stack() const {
    ConstMatrixView first = all_.view();
    first.rows = rows_;
    first.cols = cols_;
    return {first, count_, stride() * size_of(first.dtype)};
  }

  /// With these leading dimensions, whose product is the count.
  [[nodiscard]] ConstArrayView array(std::vector<std::int64_t> shape) const {
    const MatrixView view = all_.view();
    std::vector<std::int64_t> strides(shape.size());
    std::int64_t step = stride();
    for (std::size_t i = shape.size(); i-- > 0; step *= shape[i]) strides[i] = step;
    shape.insert(shape.end(), {rows_, cols_});
    strides.insert(strides.end(), {view.row_stride, view.col_stride});
    return {view.data, view.dtype, shape, strides, view.device};
  }

  [[nodiscard]] PackedStack compressed() const {
    std::vector<ConstMatrixView> views;
    views.reserve(count_);
    for (std::int64_t i = 0; i < count_; ++i) views.push_back(std::get<ConstMatrixView>(stack().at(i)));
    return compress(views);
  }

 private:
  [[nodiscard]] std::int64_t stride() const {
    return by_rows_ ? rows_ * all_.view().row_stride : cols_ * all_.view().col_stride;
  }

  std::int64_t count_;
  std::int64_t rows_;
  std::int64_t cols_;
  bool by_rows_;
  Matrix all_;
};

/// What a context can name to run a problem in each way that its kernel has.
inline std::vector<std::string> configurations_of(const detail::Problem& problem, const Context& context) {
  const auto* on_gpu = dynamic_cast<const gpu::Multiplier*>(detail::backend(problem.d.device).multiplier.get());
  std::vector<std::string> names;
  if (on_gpu != nullptr && !problem.batch.is_one_product() && problem.m() > 0 && problem.n() > 0) {
    for (const auto& candidate : on_gpu->candidates(problem, context)) names.push_back(candidate.name());
  }
  if (names.empty()) names.emplace_back(context.kernel);
  return names;
}

/// Runs a configuration as if the GPU had four processors, so that each block of a persistent kernel takes many tiles.
/// The operands must need no copy.
inline void run_on_a_small_chip(const detail::Problem& problem, const std::string& configuration) {
  const detail::Backend& backend = detail::backend(problem.d.device);
  const auto& multiplier = dynamic_cast<const gpu::Multiplier&>(*backend.multiplier);
  const std::string kernel = configuration.substr(0, configuration.find(':'));
  for (const auto& candidate : multiplier.candidates(problem, {.kernel = kernel})) {
    if (candidate.name() != configuration) continue;
    backend.runtime->as_current(nullptr, [&] {
      gpu::Chip chip = multiplier.chip();
      chip.processors = 4;
      chip.max_active_clusters = {4, 2, 1, 0};
      candidate.kernel->launch(chip, candidate.orient(problem), candidate.config, nullptr, nullptr);
    });
    return;
  }
  detail::run(problem, {.kernel = configuration});  // The kernel leaves this problem to another.
}

/// One of the values, by a hash.
template <class T>
T pick(const std::vector<T>& values, std::uint64_t seed, std::uint64_t which) {
  return values[hash(seed, which) % values.size()];
}

}  // namespace halftile::test
