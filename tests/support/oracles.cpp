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

bool is_integer(DType dtype) {
  return dtype != DType::f64 && dtype != DType::f32 && dtype != DType::f16 && dtype != DType::bf16;
}

std::int64_t integer_of(DType dtype, std::uint64_t bits) {
  if (dtype == DType::boolean) return bits == 0 ? 0 : 1;
  if (dtype == DType::int8) return static_cast<std::int8_t>(bits);
  return dtype == DType::i32 ? static_cast<std::int32_t>(bits) : static_cast<std::int64_t>(bits);
}

double real_of(DType dtype, std::uint64_t bits) {
  if (is_integer(dtype)) return static_cast<double>(integer_of(dtype, bits));
  if (dtype == DType::f64) return std::bit_cast<double>(bits);
  return dtype == DType::f32 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : decode(dtype, bits);
}

std::uint64_t nan_of(DType dtype) {
  if (dtype == DType::f64) return 0x7ff8000000000000;
  return dtype == DType::f32 ? 0x7fc00000 : dtype == DType::f16 ? 0x7e00 : 0x7fc0;
}

/// The left subtree has the largest power of two of elements that leaves some for the right one.
template <class Real>
Real tree_sum(DType dtype, std::span<const std::uint64_t> x) {
  if (x.size() <= 1) return x.empty() ? 0 : static_cast<Real>(real_of(dtype, x[0]));
  const std::size_t left = std::bit_floor(x.size() - 1);
  return tree_sum<Real>(dtype, x.first(left)) + tree_sum<Real>(dtype, x.subspan(left));
}

std::uint64_t add_line(Reduction reduction, DType dtype, const Elements& x) {
  const bool is_mean = reduction == Reduction::mean;
  if (is_integer(dtype) && !is_mean) {
    return std::transform_reduce(x.begin(), x.end(), std::uint64_t{0}, std::plus{},
                                 [&](std::uint64_t bits) -> std::uint64_t { return integer_of(dtype, bits); });
  }
  const double count = is_mean ? static_cast<double>(x.size()) : 1;
  if (is_integer(dtype) || dtype == DType::f64) {
    const double result = tree_sum<double>(dtype, x) / count;
    return std::isnan(result) ? nan_of(DType::f64) : result == 0 ? 0 : std::bit_cast<std::uint64_t>(result);
  }
  const DType type = is_mean ? dtype : DType::f32;
  const auto result = static_cast<float>(tree_sum<float>(dtype, x) / count);
  return std::isnan(result) ? nan_of(type) : round_to(type, result) == 0 ? 0 : encode(type, result);
}

std::uint64_t reduce_line(Reduction reduction, DType dtype, const Elements& x) {
  if (reduction == Reduction::sum || reduction == Reduction::mean) return add_line(reduction, dtype, x);
  const bool wants_index = reduction == Reduction::argmin || reduction == Reduction::argmax;
  const bool least = reduction == Reduction::min || reduction == Reduction::argmin;
  const auto less = [&](std::uint64_t left, std::uint64_t right) {
    if (is_integer(dtype)) return integer_of(dtype, left) < integer_of(dtype, right);
    const double a = real_of(dtype, left);
    const double b = real_of(dtype, right);
    return a < b || (!wants_index && a == b && std::signbit(a) && !std::signbit(b));
  };
  auto best = std::ranges::find_if(x, [&](std::uint64_t bits) { return std::isnan(real_of(dtype, bits)); });
  if (best != x.end() && !wants_index) return nan_of(dtype);
  if (best == x.end()) best = least ? std::ranges::min_element(x, less) : std::ranges::max_element(x, less);
  if (wants_index) return best - x.begin();
  return dtype == DType::boolean ? integer_of(dtype, *best) : *best;
}

/// In row-major order, the indices of the elements that are reached by the reduced axes, or else by the others.
Sizes indices_along(const Sizes& shape, const ReducedAxes& axes, bool reduced) {
  Sizes indices{0};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool takes = (!axes.listed || std::ranges::count(*axes.listed, axis) != 0) == reduced;
    Sizes longer;
    for (const std::int64_t index : indices) {
      for (std::int64_t i = 0; i < (takes ? shape[axis] : 1); ++i) longer.push_back(index * shape[axis] + i);
    }
    indices = std::move(longer);
  }
  return indices;
}

int byte_of(std::uint64_t word, int byte) { return static_cast<int>(word >> 8 * byte & 0xff); }

}  // namespace

Elements reduce(Reduction reduction, DType dtype, const Sizes& shape, const Elements& x, const ReducedAxes& axes) {
  if (!axes.listed) return {reduce_line(reduction, dtype, x)};
  const Sizes starts = indices_along(shape, axes, false);
  const Sizes steps = indices_along(shape, axes, true);
  Elements line(steps.size());
  return generate(std::ssize(starts), [&](std::int64_t result) {
    for (std::size_t i = 0; i < steps.size(); ++i) line[i] = x[starts[result] + steps[i]];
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
