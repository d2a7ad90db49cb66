#include "checkpoint/unstructured.hpp"

#include <algorithm>
#include <cstring>

#include "checkpoint/tensor.hpp"

namespace halftile::checkpoint {
namespace {

/// The length of the last dimension. A scalar is stored as a row of one.
std::int64_t row_length(const TensorInfo& dense) { return dense.shape.empty() ? 1 : dense.shape.back(); }

}  // namespace

void check_unstructured(const TensorInfo& dense, const Entry& values, const Entry& bitmask, const fs::path& source) {
  const auto wrong = [&](const Entry& part, const std::string& wanted) {
    refuse(source, "tensor ", quote(dense.name), " is ", to_string(dense.shape), " in the sparse-bitmask form, so ",
           quote(part.name), " must be ", wanted, ", not ", part.dtype, " ", to_string(part.shape));
  };
  static_cast<void>(Entry{dense.name, dense.dtype, dense.shape}.bytes());  // Bounds the sizes.
  if (values.shape.size() != 1 || element_bits(values) % 8 != 0) wrong(values, "a vector of whole bytes");
  Shape rows = dense.shape.empty() ? Shape{1} : dense.shape;
  rows.back() = (rows.back() + 7) / 8;
  if (bitmask.dtype != "U8" || bitmask.shape != rows) wrong(bitmask, "U8 " + to_string(rows));
}

Tensor expand_unstructured(const TensorInfo& dense, const Buffer& values, const Buffer& bitmask) {
  Tensor tensor = allocate(dense);
  std::ranges::fill(tensor.data.bytes(), std::byte{0});
  const std::size_t width = element_bits({dense.name, dense.dtype, {}}) / 8;
  const std::size_t cols = row_length(dense);
  const std::size_t row_bytes = (cols + 7) / 8;
  const std::size_t count = values.size() / width;
  std::size_t marked = 0;
  for (std::size_t row = 0; row * row_bytes < bitmask.size(); ++row) {
    const std::byte* bits = bitmask.data() + row * row_bytes;
    for (std::size_t col = 0; col < cols; ++col) {
      if ((std::to_integer<unsigned>(bits[col / 8]) >> col % 8 & 1) == 0) continue;
      if (marked < count) {
        std::memcpy(tensor.data.data() + (row * cols + col) * width, values.data() + marked * width, width);
      }
      ++marked;
    }
  }
  if (marked != count) {
    fail(Error::Kind::value, "tensor ", quote(dense.name), " has ", count, " values, but its bitmask marks ", marked);
  }
  return tensor;
}

}  // namespace halftile::checkpoint
