// Shares the byte operations among threads, and brings their operands into the forms that the kernels take.
#include "cpu/bytes/byte_math.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "cpu/common/gather.hpp"
#include "cpu/isa/array_kernels.hpp"
#include "host/standard_floats.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

using kernel::ceil_div;

/// Maps batches of elements. Constants, strided inputs and a ragged end pass through buffers.
class Mapper {
 public:
  static constexpr int kBatch = 512;
  /// With its inputs, an output of this size would not stay in the caches anyway.
  static constexpr int kStreamFromBytes = 16 << 20;

  Mapper(const MapProblem& problem, MapKernel kernel)
      : problem_(problem),
        kernel_(kernel),
        streaming_(problem.axes.count * size_of(problem.output_dtype) >= kStreamFromBytes &&
                   reinterpret_cast<std::uintptr_t>(problem.output) % 16 == 0) {
    for (int i = 0; i < MapProblem::kInputs; ++i) {
      std::ranges::fill(inputs_[i], problem.inputs[i].constant);
      streaming_ &= problem.inputs[i].data != problem.output;
    }
  }

  void map(std::int64_t first, int count) {
    const bool ragged = count % MapBatch::kGranule != 0;
    const int output_bytes = size_of(problem_.output_dtype);
    std::byte* const output = static_cast<std::byte*>(problem_.output) + first * output_bytes;
    MapBatch batch{{}, ragged ? output_ : output, kernel::round_up(count, MapBatch::kGranule), streaming_ && !ragged};
    for (int i = 0; i < MapProblem::kInputs; ++i) {
      const auto* data = static_cast<const std::byte*>(problem_.inputs[i].data);
      const int bytes = size_of(problem_.inputs[i].dtype);
      batch.inputs[i] = inputs_[i];
      if (data == nullptr) continue;
      if (ragged || !problem_.axes.is_contiguous(i)) {
        gather(data, bytes, problem_.axes, i, first, count, reinterpret_cast<std::byte*>(inputs_[i]));
      } else {
        batch.inputs[i] = data + first * bytes;
      }
    }
    kernel_(problem_, batch);
    if (ragged) std::memcpy(output, output_, count * output_bytes);
  }

 private:
  const MapProblem& problem_;
  MapKernel kernel_;
  bool streaming_;
  alignas(64) std::uint32_t inputs_[MapProblem::kInputs][2 * kBatch];
  alignas(64) std::byte output_[sizeof(std::uint64_t) * kBatch];
};

/// Copies the pixels of a rectangle that lie inside the image.
template <int kPitch>
void copy_pixels(const ConstMatrixView& image, std::int64_t top, std::int64_t left, int rows, int cols,
                 std::uint8_t (*to)[kPitch]) {
  const std::int64_t first = std::max<std::int64_t>(left, 0);
  const std::int64_t count = std::min(left + cols, image.cols) - first;
  for (std::int64_t row = top; count > 0 && row < std::min(top + rows, image.rows); ++row) {
    const auto* from = kernel::address<std::uint8_t>(image, row, first);
    std::uint8_t* line = &to[row - top][first - left];
    if (image.col_stride == 1) {
      std::memcpy(line, from, count);
    } else {
      for (std::int64_t i = 0; i < count; ++i) line[i] = from[i * image.col_stride];
    }
  }
}

/// The search for the neighbouring blocks that make one `SearchTile`.
class TileSearch {
 public:
  TileSearch(const MatchProblem& problem, std::int64_t top, std::int64_t left)
      : problem_(problem),
        top_(top),
        left_(left),
        width_(static_cast<int>(std::min<std::int64_t>(SearchTile::kWidth, problem.current.cols - left))),
        blocks_(ceil_div(width_, problem.block)) {
    const int rows = problem.extent(top, problem.current.rows);
    tile_.block = problem.block;
    tile_.needs_mask = problem.masked || rows < problem.block || width_ % problem.block != 0;
    copy_pixels(problem.current, top, left, rows, width_, tile_.current);
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < width_; ++col) {
        tile_.mask[row][col] = problem.masked && tile_.current[row][col] == 0 ? 0 : 0xff;
      }
    }
    std::ranges::fill(scores_, UINT64_MAX);
  }

  void search(SearchKernel kernel) {
    constexpr int kStep = SearchTile::kMaxOffsets;
    const OffsetRange down = problem_.range(top_, problem_.current.rows);
    const OffsetRange across{range_of(blocks_ - 1).first, range_of(0).last};
    for (int dy = down.first; dy <= down.last; dy += kStep) {
      for (int dx = across.first; dx <= across.last; dx += kStep) {
        tile_.dy_count = std::min(kStep, down.last - dy + 1);
        tile_.dx_count = std::min(kStep, across.last - dx + 1);
        search_tile(kernel, dy, dx);
      }
    }
    for (int i = 0; i < blocks_; ++i) problem_.store(top_ / problem_.block, left_ / problem_.block + i, scores_[i]);
  }

 private:
  [[nodiscard]] OffsetRange range_of(int block) const {
    return problem_.range(left_ + block * problem_.block, problem_.current.cols);
  }

  void search_tile(SearchKernel kernel, int dy, int dx) {
    const int words = problem_.block / 4;
    copy_pixels(problem_.reference, top_ + dy, left_ + dx, problem_.block + tile_.dy_count - 1,
                width_ + tile_.dx_count - 1, tile_.window);
    for (int i = 0; i < blocks_; ++i) {
      std::fill_n(tile_.first_dx + i * words, words, range_of(i).first - dx);
      std::fill_n(tile_.last_dx + i * words, words, std::min(range_of(i).last - dx, tile_.dx_count - 1));
    }
    std::uint32_t keys[SearchTile::kWords];
    kernel(tile_, keys);
    for (int i = 0; i < blocks_; ++i) {
      const std::uint32_t key = keys[i * words];
      if (key != kNoMatch)
        consider(i, key >> 16, dy + static_cast<int>(key >> 8 & 0xff), dx + static_cast<int>(key & 0xff));
    }
    if (dy <= 0 && -dy < tile_.dy_count && dx <= 0 && -dx < tile_.dx_count) consider_zero_offset(-dy, -dx);
  }

  /// The kernel breaks ties by raster order alone.
  void consider_zero_offset(int window_row, int window_col) {
    std::uint16_t columns[SearchTile::kWidth] = {};
    for (int row = 0; row < problem_.block; ++row) {
      for (int col = 0; col < SearchTile::kWidth; ++col) {
        const std::uint8_t a = tile_.current[row][col];
        const std::uint8_t b = tile_.window[window_row + row][window_col + col] & tile_.mask[row][col];
        columns[col] += static_cast<std::uint8_t>(std::max(a, b) - std::min(a, b));
      }
    }
    for (int i = 0; i < blocks_; ++i) {
      consider(i, std::accumulate(columns + i * problem_.block, columns + (i + 1) * problem_.block, 0U), 0, 0);
    }
  }

  void consider(int block, std::uint32_t cost, int dy, int dx) {
    scores_[block] = std::min(scores_[block], MatchProblem::score(cost, dy, dx));
  }

  SearchTile tile_{};
  const MatchProblem& problem_;
  std::int64_t top_;
  std::int64_t left_;
  int width_;
  int blocks_;
  std::uint64_t scores_[SearchTile::kWidth / 8];
};

class CpuByteMath final : public ByteMath {
 public:
  void map(const MapProblem& problem, const Context& context) const override {
    constexpr int kTaskElements = 1 << 16;
    constexpr double kNanosecondsPerElement = 0.4;
    const MapKernel kernel = array_kernels(context).map;
    const std::int64_t count = problem.axes.count;
    Team(context, kNanosecondsPerElement * static_cast<double>(count))
        .for_each(ceil_div(count, kTaskElements), [&](std::int64_t task, int /*worker*/) {
          const StandardFloats floats;
          Mapper mapper(problem, kernel);
          const std::int64_t end = std::min(count, (task + 1) * kTaskElements);
          for (std::int64_t first = task * kTaskElements; first < end; first += Mapper::kBatch) {
            mapper.map(first, static_cast<int>(std::min<std::int64_t>(Mapper::kBatch, end - first)));
          }
          std::atomic_thread_fence(std::memory_order_seq_cst);  // For the streaming stores.
        });
  }

  void match(const MatchProblem& problem, const Context& context) const override {
    constexpr double kNanosecondsPerDifference = 0.005;
    const SearchKernel kernel = array_kernels(context).search;
    const std::int64_t tiles_across = ceil_div(problem.current.cols, SearchTile::kWidth);
    const double side = 2.0 * problem.radius + 1;
    const auto pixels = static_cast<double>(problem.current.rows * problem.current.cols);
    Team(context, kNanosecondsPerDifference * pixels * side * side)
        .for_each(problem.block_rows() * tiles_across, [&](std::int64_t task, int /*worker*/) {
          TileSearch(problem, task / tiles_across * problem.block, task % tiles_across * SearchTile::kWidth)
              .search(kernel);
        });
  }
};

}  // namespace

std::unique_ptr<ByteMath> make_byte_math() { return std::make_unique<CpuByteMath>(); }

}  // namespace halftile::detail::cpu
