#include "support/oracles.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>

#include "support/floats.hpp"

namespace halftile::test::oracle {
namespace {

double value_of(DType dtype, std::uint64_t bits) {
  if (dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return dtype == DType::i32 ? static_cast<std::int32_t>(bits) : decode(dtype, bits);
}

/// The left subtree has the largest power of two of elements that leaves some for the right one.
float tree_sum(std::span<const double> x) {
  if (x.size() <= 1) return x.empty() ? 0 : static_cast<float>(x[0]);
  const std::size_t left = std::bit_floor(x.size() - 1);
  return tree_sum(x.first(left)) + tree_sum(x.subspan(left));
}

std::uint64_t reduce_line(Reduction reduction, DType dtype, const std::vector<double>& x) {
  const bool integers = dtype == DType::i32 || dtype == DType::u8;
  if (reduction == Reduction::sum) {
    if (integers)
      return std::transform_reduce(x.begin(), x.end(), std::int64_t{0}, std::plus{},
                                   [](double value) { return std::llround(value); });
    const float sum = tree_sum(x);
    return std::isnan(sum) ? 0x7fc00000 : sum == 0 ? 0 : std::bit_cast<std::uint32_t>(sum);
  }
  const bool wants_index = reduction == Reduction::argmin || reduction == Reduction::argmax;
  const auto less = [&](double a, double b) {
    return a < b || (!wants_index && a == b && std::signbit(a) && !std::signbit(b));
  };
  auto best = std::ranges::find_if(x, [](double value) { return std::isnan(value); });
  if (best != x.end() && !wants_index) return dtype == DType::f32 ? 0x7fc00000 : dtype == DType::f16 ? 0x7e00 : 0x7fc0;
  if (best == x.end()) {
    const bool least = reduction == Reduction::min || reduction == Reduction::argmin;
    best = least ? std::ranges::min_element(x, less) : std::ranges::max_element(x, less);
  }
  if (wants_index) return best - x.begin();
  return integers ? static_cast<std::uint32_t>(std::llround(*best)) : encode(dtype, *best);
}

int byte_of(std::uint64_t word, int byte) { return static_cast<int>(word >> 8 * byte & 0xff); }

}  // namespace

Elements reduce(Reduction reduction, DType dtype, const Sizes& shape, const Elements& x, std::optional<int> axis) {
  const std::int64_t outer = axis ? count_of({shape.begin(), shape.begin() + *axis}) : 1;
  const std::int64_t inner = axis ? count_of({shape.begin() + *axis + 1, shape.end()}) : 1;
  const std::int64_t length = axis ? shape[*axis] : std::ssize(x);
  std::vector<double> line(length);
  return generate(outer * inner, [&](std::int64_t result) {
    const std::int64_t first = result / inner * length * inner + result % inner;
    for (std::int64_t i = 0; i < length; ++i) line[i] = value_of(dtype, x[first + i * inner]);
    return reduce_line(reduction, dtype, line);
  });
}

std::uint32_t sad(std::uint32_t a, std::uint32_t b, bool masked) {
  std::uint32_t sum = 0;
  for (int i = 0; i < 4; ++i) sum += masked && byte_of(b, i) == 0 ? 0 : std::abs(byte_of(a, i) - byte_of(b, i));
  return sum;
}

std::uint64_t qsad(std::uint64_t window, std::uint32_t b, std::uint64_t acc, bool masked) {
  std::uint64_t fields = 0;
  for (int j = 0; j < 4; ++j) fields |= ((acc >> 16 * j) + sad(window >> 8 * j, b, masked)) % 65536 << 16 * j;
  return fields;
}

std::uint32_t dot4(std::uint32_t a, std::uint32_t b, std::uint32_t acc, bool is_signed, bool clamp) {
  const auto factor = [&](int byte) { return is_signed && byte > 127 ? byte - 256 : byte; };
  std::int64_t sum = is_signed ? std::int64_t{static_cast<std::int32_t>(acc)} : std::int64_t{acc};
  for (int i = 0; i < 4; ++i) sum += factor(byte_of(a, i)) * factor(byte_of(b, i));
  if (!clamp) return sum;
  return is_signed ? std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX) : std::min<std::int64_t>(sum, UINT32_MAX);
}

std::uint32_t quantize(float x, float scale, int zero_point) {
  if (std::isnan(x)) return 0;
  return static_cast<std::uint32_t>(std::clamp(std::nearbyint(double{x / scale}) + zero_point, 0.0, 255.0));
}

Motion match(const Elements& current, const Elements& reference, int rows, int cols, const BlockSearch& search) {
  const int radius = std::min(search.radius, std::max(rows, cols));
  Motion motion;
  for (int top = 0; top < rows; top += search.block) {
    for (int left = 0; left < cols; left += search.block) {
      const int bottom = std::min(top + search.block, rows);
      const int right = std::min(left + search.block, cols);
      std::tuple best{INT32_MAX, true, 0, 0};
      for (int dy = std::max(-radius, -top); dy <= std::min(radius, rows - bottom); ++dy) {
        for (int dx = std::max(-radius, -left); dx <= std::min(radius, cols - right); ++dx) {
          int cost = 0;
          for (int y = top; y < bottom; ++y) {
            for (int x = left; x < right; ++x) {
              const auto pixel = static_cast<int>(current[y * cols + x]);
              if (search.masked && pixel == 0) continue;
              cost += std::abs(pixel - static_cast<int>(reference[(y + dy) * cols + x + dx]));
            }
          }
          best = std::min(best, {cost, dy != 0 || dx != 0, dy, dx});
        }
      }
      motion.costs.push_back(std::get<0>(best));
      motion.offsets.push_back(static_cast<std::uint32_t>(std::get<2>(best)));
      motion.offsets.push_back(static_cast<std::uint32_t>(std::get<3>(best)));
    }
  }
  return motion;
}

}  // namespace halftile::test::oracle
