// Descriptions of products, and lists of them.
#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include <halftile/matmul.hpp>

#include "support/matrix.hpp"

namespace halftile::test {

/// A is m x k and B is k x n. In `linear`, A is the weight and n counts the tokens.
struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// If `a` is a type of codes, the product is quantised. `b` may then be one too.
struct Types {
  DType a = DType::f16;
  DType b = a;
  DType d = b;
};

enum class Data : std::uint8_t {
  integers,  ///< From -4 to 4, so that every sum is exact.
  uniform,   ///< From -5 to 5.
  special,   ///< Integers, with some NaN and Inf. A quantised product's factors have only NaN, and only in B.
};

/// Of a quantised weight's rows, or of quantised tokens.
struct Blocks {
  Granularity granularity{};
  bool zero_points = false;
};

enum class ScalePattern : std::uint8_t {
  plain,        ///< Within a factor of 4.
  negative,     ///< Half of them are.
  wide,         ///< Rows differ by up to 2^60.
  zero_blocks,  ///< A third of the blocks are all zeros, and have the scale 1 whatever the others have.
};

enum class Addend : std::uint8_t { none, separate, in_place };

enum class Bias : std::uint8_t { none, per_m, per_n, scalar };

struct Case : Shape {
  Operation operation = Operation::linear;
  bool sparse = false;
  Types types{};
  Data data = Data::integers;
  double a_scale = 1;  ///< A power of two.

  // Of the factors that are quantised.
  Blocks a_blocks{};
  Blocks b_blocks{};
  DType a_scale_dtype = DType::f32;
  DType b_scale_dtype = DType::f32;
  ScalePattern scale_pattern = ScalePattern::plain;
  Order b_scale_order = Order::row_major;
  Spacing b_scale_spacing = Spacing::padded;
  bool fast_accumulation = false;

  // Orders are those of the views that the caller passes.
  Order a_order = Order::row_major;
  Order b_order = Order::row_major;
  Order d_order = Order::row_major;
  Order addend_order = Order::row_major;
  Spacing a_spacing = Spacing::padded;
  Spacing b_spacing = Spacing::padded;
  Spacing d_spacing = Spacing::padded;
  Spacing addend_spacing = Spacing::padded;
  Spacing bias_spacing = Spacing::padded;

  Addend addend = Addend::none;
  Bias bias = Bias::none;
  bool narrow_addend = false;  ///< The inputs' type, not the result's.
  bool narrow_bias = false;
  Activation activation = Activation::none;
  float alpha = 1;
  float beta = 1;

  int threads = 0;
  std::uint64_t seed = 0;
};

/// A list that starts as one default case, and grows by one field at a time.
class Cases {
 public:
  template <class T>
  using Values = std::vector<std::type_identity_t<T>>;

  explicit Cases(std::uint64_t seed = 1) : list_(1) { list_.front().seed = seed; }

  /// Every case so far, with each of the values.
  template <class T, class Owner>
  Cases& each(T Owner::*field, const Values<T>& values) {
    return multiply(values.size(), [&](Case& one, std::size_t index) { one.*field = values[index]; });
  }

  /// Every case so far, with one of the values at random.
  template <class T, class Owner>
  Cases& any(T Owner::*field, const Values<T>& values) {
    return change([&](Case& one, std::uint64_t random) { one.*field = values[random % values.size()]; });
  }

  Cases& shapes(const std::vector<Shape>& shapes);
  Cases& any_shape(const std::vector<Shape>& shapes);
  /// Every case so far as a dense and a sparse `linear` and `matmul`.
  Cases& each_call();
  /// Every case so far with a random addend, bias and scales, all of which keep integers exact.
  Cases& any_exact_epilogue();

  Cases& multiply(std::size_t count, const std::function<void(Case&, std::size_t index)>& set);
  Cases& change(const std::function<void(Case&, std::uint64_t random)>& set);

  [[nodiscard]] const std::vector<Case>& list() const { return list_; }

 private:
  std::vector<Case> list_;
  std::uint64_t draws_ = 0;
};

/// The combinations that a device takes in every call.
std::vector<Types> types_on(Device device);

/// first, first + step, ... up to last.
std::vector<std::int64_t> range(std::int64_t first, std::int64_t last, std::int64_t step = 1);

/// Each size, and the sizes one below and one above it.
std::vector<std::int64_t> around(const std::vector<std::int64_t>& sizes);

/// From 1 to `limit`, with small sizes as likely as large ones, and multiples of 8 favoured.
std::int64_t random_size(std::uint64_t random, double limit);

/// For `Cases::any`: the spacings, and twice as many that are padded.
std::vector<Spacing> mostly_padded(std::vector<Spacing> spacings);

inline const std::vector<DType> kFloatTypes{DType::f16, DType::bf16, DType::f32};
inline const std::vector<Order> kOrders{Order::row_major, Order::col_major};
inline const std::vector<Activation> kActivations{Activation::none, Activation::relu, Activation::gelu,
                                                  Activation::gelu_tanh, Activation::silu};
inline const std::vector<Spacing> kOutputSpacings{Spacing::padded,  Spacing::contiguous, Spacing::bare,
                                                  Spacing::shifted, Spacing::odd_stride, Spacing::spread,
                                                  Spacing::flipped, Spacing::reversed};
inline const std::vector<Spacing> kInputSpacings{Spacing::padded,  Spacing::contiguous, Spacing::bare,
                                                 Spacing::shifted, Spacing::odd_stride, Spacing::spread,
                                                 Spacing::flipped, Spacing::reversed,   Spacing::repeated};

}  // namespace halftile::test
