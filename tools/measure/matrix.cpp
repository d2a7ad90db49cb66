#include "measure/matrix.hpp"

#include <algorithm>
#include <vector>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "core/types.hpp"

namespace halftile::measure {
namespace {

std::size_t matrix_bytes(DType dtype, std::int64_t rows, std::int64_t cols) {
  if (rows < 0 || cols < 0) detail::fail(Error::Kind::value, "a matrix cannot be ", rows, "x", cols);
  if (static_cast<double>(rows) * static_cast<double>(cols) > 0x1p52) {
    detail::fail(Error::Kind::memory, "a ", rows, "x", cols, " matrix does not fit in memory");
  }
  return rows * cols * size_of(dtype);
}

}  // namespace

Matrix::Matrix(DType dtype, std::int64_t rows, std::int64_t cols, Device device)
    : storage_(matrix_bytes(dtype, rows, cols), device),
      view_{.data = storage_.data(), .dtype = dtype, .rows = rows, .cols = cols, .device = device} {}

Matrix Matrix::to(Device device) const {
  Matrix copy(view_.dtype, view_.rows, view_.cols, device);
  copy.copy_from(*this);
  return copy;
}

void Matrix::copy_from(const Matrix& source) {
  if (source.storage_.size() != storage_.size()) {
    detail::fail(Error::Kind::value, "cannot copy ", source.storage_.size(), " bytes to ", storage_.size());
  }
  if (view_.device == Device{}) {
    source.storage_.copy_to(bytes());
  } else {
    storage_.copy_from(source.bytes());
  }
}

void Matrix::poison() {
  constexpr std::size_t kSeedBytes = 65536;
  const std::vector nans(std::min(storage_.size(), kSeedBytes), std::byte{0xff});  // NaN in every float type.
  storage_.copy_from(nans);
  repeat_prefix(storage_, nans.size());
}

Matrix contiguous(ConstMatrixView view) {
  Matrix copy(view.dtype, view.rows, view.cols);
  const MatrixView out = copy.view();
  detail::with_float_bits(view.dtype, "a copy", [&]<class Bits>(Bits) {
    for (std::int64_t row = 0; row < view.rows; ++row) {
      for (std::int64_t col = 0; col < view.cols; ++col) {
        *kernel::address<Bits>(out, row, col) = *kernel::address<Bits>(view, row, col);
      }
    }
  });
  return copy;
}

void repeat_prefix(Buffer& buffer, std::size_t period) {
  for (std::size_t filled = period; filled < buffer.size(); filled *= 2) {
    buffer.copy_to(buffer.bytes().subspan(filled, std::min(filled, buffer.size() - filled)));
  }
}

}  // namespace halftile::measure
