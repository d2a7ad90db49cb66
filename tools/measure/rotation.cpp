#include "measure/rotation.hpp"

#include <algorithm>

#include <halftile/kernel/element.hpp>

#include "measure/timing.hpp"

namespace halftile::measure {
namespace {

/// Each copy is aligned as a `Buffer` of its own would be.
constexpr std::size_t kCopyAlignment = 256;

int copies_for(std::size_t bytes, Device device, Fill fill) {
  constexpr std::size_t kMaxCopies = 1024;
  const std::size_t total_bytes = is_gpu(device) && fill == Fill::usual ? 1'000'000'000 : 300'000'000;
  return static_cast<int>(std::min(kernel::ceil_div(total_bytes, bytes), kMaxCopies));
}

}  // namespace

Rotation::Rotation(std::span<const std::byte> bytes, Device device, Fill fill)
    : stride_bytes_(kernel::round_up(std::max<std::size_t>(bytes.size(), 1), kCopyAlignment)),
      copies_(copies_for(stride_bytes_, device, fill)),
      storage_(copies_ * stride_bytes_, device) {
  storage_.copy_from(bytes);
  repeat_prefix(storage_, stride_bytes_);
}

Rotation::Rotation(const Matrix& weight, Device device, Fill fill) : Rotation(weight.bytes(), device, fill) {
  shape_ = weight.view();
}

Rotation::Rotation(const SparseMatrix& weight, Fill fill)
    : Rotation({static_cast<const std::byte*>(SparseView(weight).data), weight.nbytes()}, weight.device(), fill) {
  shape_ = SparseView(weight);
}

Rotation::Rotation(const QuantizedMatrix& weight, Fill fill)
    : Rotation({static_cast<const std::byte*>(QuantizedMatrixView(weight).data), weight.nbytes()}, weight.device(),
               fill) {
  quantized_ = weight;
}

std::optional<QuantizedMatrixView> Rotation::quantized(int copy) const {
  std::optional<QuantizedMatrixView> view = quantized_;
  if (view) view->data = data(copy);
  return view;
}

Operand Rotation::operand(int copy) const {
  const auto moved = [&](auto view) -> Operand {
    view.data = data(copy);
    view.device = storage_.device();
    return view;
  };
  return std::visit(moved, shape_);
}

}  // namespace halftile::measure
