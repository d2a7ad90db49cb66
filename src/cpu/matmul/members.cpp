#include "cpu/matmul/members.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace halftile::detail::cpu {
namespace {

/// Moves a view to another member, and keeps only some of its columns.
template <class View>
void select(View& view, std::int64_t offset_bytes, std::int64_t begin, std::int64_t end) {
  if (view.data == nullptr) return;
  view.data = advanced(view.data, offset_bytes + begin * view.col_stride * size_of(view.dtype));
  view.cols = end - begin;
}

}  // namespace

Members::Members(const Problem& problem)
    : problem_(problem), uniform_count_(problem.batch.is_grouped() ? 0 : problem.batch.axes.count) {
  std::int64_t begin = 0;
  for (int member = 0; problem.batch.is_grouped() && member < problem.batch.axes.count; ++member) {
    const std::int64_t end = problem.batch.group_end(member, begin, problem.n());
    if (end > begin) groups_.push_back({member, begin, end});
    begin = end;
  }
}

Problem Members::at(std::int64_t index) const {
  const Batch& batch = problem_.batch;
  const auto [begin, end] = are_alike() ? std::pair<std::int64_t, std::int64_t>(0, problem_.n())
                                        : std::pair(groups_[index].begin, groups_[index].end);
  const Batch::Offsets offsets = batch.offsets(are_alike() ? index : groups_[index].member);
  Problem member = problem_;
  member.batch = {.is_gated = batch.is_gated, .up = advanced(batch.up, offsets.of[Batch::kUp])};
  member.a.data = advanced(member.a.data, offsets.of[Batch::kA]);
  select(member.b, offsets.of[Batch::kB], begin, end);
  select(member.d, offsets.of[Batch::kD], begin, end);
  select(member.epilogue.addend, offsets.of[Batch::kAddend], begin, end);
  select(member.epilogue.bias, offsets.of[Batch::kBias], begin, end);
  select(member.quantization.b_scales, 0, begin, end);
  select(member.quantization.b_zero_points, 0, begin, end);
  return member;
}

int Members::threads_for(std::int64_t index, int threads) const {
  constexpr double kPiecesPerThread = 4;
  constexpr double kWeightCost = 8;  // Reading a weight takes about as long as this many tokens do.
  double share = 1 / static_cast<double>(size());
  if (!are_alike()) {
    const Group& group = groups_[index];
    share = (static_cast<double>(group.end - group.begin) + kWeightCost) /
            (static_cast<double>(groups_.back().end) + kWeightCost * static_cast<double>(size()));
  }
  return std::min(threads, static_cast<int>(std::ceil(kPiecesPerThread * share * threads)));
}

void Members::clear_the_rest() const {
  if (are_alike()) return;
  const MatrixView& d = problem_.d;
  const int size = size_of(d.dtype);
  const std::int64_t run = d.row_stride == 1 ? d.rows : 1;
  for (std::int64_t col = groups_.empty() ? 0 : groups_.back().end; col < d.cols; ++col) {
    for (std::int64_t row = 0; row < d.rows; row += run) {
      std::memset(advanced(d.data, (row * d.row_stride + col * d.col_stride) * size), 0, run * size);
    }
  }
}

}  // namespace halftile::detail::cpu
