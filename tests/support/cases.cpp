#include "support/cases.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "api/find_backend.hpp"
#include "support/random.hpp"

namespace halftile::test {

Cases& Cases::multiply(std::size_t count, const std::function<void(Case&, std::size_t)>& set) {
  std::vector<Case> product;
  for (const Case& one : list_) {
    for (std::size_t index = 0; index < count; ++index) {
      set(product.emplace_back(one), index);
      product.back().seed = hash(one.seed, index) >> 32;
    }
  }
  list_ = std::move(product);
  return *this;
}

Cases& Cases::change(const std::function<void(Case&, std::uint64_t)>& set) {
  ++draws_;
  for (Case& one : list_) set(one, hash(one.seed, 0, draws_));
  return *this;
}

Cases& Cases::shapes(const std::vector<Shape>& shapes) {
  return multiply(shapes.size(), [&](Shape& one, std::size_t index) { one = shapes[index]; });
}

Cases& Cases::any_shape(const std::vector<Shape>& shapes) {
  return change([&](Shape& one, std::uint64_t random) { one = shapes[random % shapes.size()]; });
}

Cases& Cases::each_call() {
  return each(&Case::sparse, {false, true}).each(&Case::operation, {Operation::linear, Operation::matmul});
}

Cases& Cases::any_exact_epilogue() {
  return any(&Case::addend, {Addend::none, Addend::none, Addend::separate, Addend::in_place})
      .any(&Case::bias, {Bias::none, Bias::none, Bias::per_m, Bias::per_n})
      .any(&Case::narrow_addend, {false, true})
      .any(&Case::narrow_bias, {false, true})
      .any(&Case::alpha, {1, 1, -0.5})
      .any(&Case::beta, {1, 1, 2});
}

std::vector<Types> types_on(Device device) {
  std::vector<Types> list;
  for (const detail::KernelRow& row : detail::backend(device).multiplier->table()) {
    const DType a = row.formats.a.element;
    const DType b = row.formats.b.element;
    if (row.formats.a.is_quantized()) continue;
    if (size_of(a) > size_of(b)) continue;  // A case may be a `linear`, whose weight is never the wider.
    for (const DType d : {b, DType::f32}) {
      const auto same = [&](Types other) { return other.a == a && other.b == b && other.d == d; };
      if (std::ranges::none_of(list, same)) list.push_back({a, b, d});
    }
  }
  // The simplest first, and in the same order whatever the table's is.
  std::ranges::sort(list, {}, [](Types t) { return std::tuple(size_of(t.b), t.a != t.b, t.d != t.b, t.a, t.b); });
  return list;
}

std::vector<std::int64_t> range(std::int64_t first, std::int64_t last, std::int64_t step) {
  std::vector<std::int64_t> values;
  for (std::int64_t value = first; value <= last; value += step) values.push_back(value);
  return values;
}

std::vector<std::int64_t> around(const std::vector<std::int64_t>& sizes) {
  std::vector<std::int64_t> values;
  for (const std::int64_t size : sizes) values.insert(values.end(), {size - 1, size, size + 1});
  return values;
}

std::int64_t random_size(std::uint64_t random, double limit) {
  const auto size = static_cast<std::int64_t>(std::pow(limit, std::sqrt(static_cast<double>(random % 1000) / 1000)));
  return random / 1000 % 3 == 0 ? (size + 7) / 8 * 8 : size;
}

std::vector<Spacing> mostly_padded(std::vector<Spacing> spacings) {
  spacings.resize(3 * spacings.size(), Spacing::padded);
  return spacings;
}

}  // namespace halftile::test
