#include "support/array.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "api/find_backend.hpp"
#include "core/fail.hpp"

namespace halftile::test {
namespace {

Sizes strides_for(const Sizes& shape, Arrangement arrangement) {
  Sizes strides(shape.size());
  std::int64_t stride = arrangement == Arrangement::spread ? 3 : 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = arrangement == Arrangement::transposed ? i : shape.size() - 1 - i;
    strides[axis] = arrangement == Arrangement::reversed ? -stride : stride;
    stride *= shape[axis];
    if (arrangement == Arrangement::padded) stride = (stride / 16 + 1) * 16;
  }
  return strides;
}

std::string text_of(const Sizes& sizes) {
  std::string text = "(";
  for (const std::int64_t size : sizes) text += std::to_string(size) + ",";
  return text + ")";
}

}  // namespace

std::int64_t count_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

Elements generate(std::int64_t count, const std::function<std::uint64_t(std::int64_t)>& element) {
  Elements elements(count);
  for (std::int64_t i = 0; i < count; ++i) elements[i] = element(i);
  return elements;
}

InputArray::InputArray(Device device, DType dtype, const Sizes& shape, const Elements& elements,
                       Arrangement arrangement)
    : view_{nullptr, dtype, shape, strides_for(shape, arrangement), device} {
  if (elements.empty()) return;
  std::int64_t reach = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) reach += (shape[i] - 1) * std::abs(view_.strides[i]);
  const int margin = arrangement == Arrangement::contiguous ? 0 : arrangement == Arrangement::shifted ? 17 : 16;
  const std::int64_t origin = margin + (arrangement == Arrangement::reversed ? reach : 0);
  const int bytes = size_of(dtype);
  std::vector<std::byte> host((reach + 1 + 2 * margin) * bytes, std::byte{0xff});
  Sizes position(shape.size());
  std::int64_t offset = origin;
  for (const std::uint64_t& element : elements) {
    std::memcpy(&host[offset * bytes], &element, bytes);
    for (std::size_t i = shape.size(); i-- > 0; position[i] = 0) {
      offset += view_.strides[i];
      if (++position[i] < shape[i]) break;
      offset -= shape[i] * view_.strides[i];
    }
  }
  memory_ = Buffer(host.size(), device);
  memory_.copy_from(host);
  view_.data = memory_.data() + origin * bytes;
}

ConstMatrixView InputArray::matrix() const {
  return {view_.data, view_.dtype, view_.shape[0], view_.shape[1], view_.strides[0], view_.strides[1], view_.device};
}

std::string text_of(const ConstArrayView& view) {
  return detail::concat(name(view.dtype), text_of(view.shape), " with strides ", text_of(view.strides), " at ",
                        view.data);
}

OutputArray::OutputArray(Device device, DType dtype, const Sizes& shape, int shift)
    : memory_(device, count_of(shape) * size_of(dtype), shift * size_of(dtype)),
      view_{memory_.span().data(), dtype, shape, device} {}

Elements OutputArray::download(const Context& context) const {
  std::vector<std::byte> host(memory_.span().size());
  if (host.empty()) return {};
  detail::backend(view_.device).runtime->copy(host.data(), view_.data, host.size(), context.stream);
  const int bytes = size_of(view_.dtype);
  Elements elements(host.size() / bytes);
  for (std::size_t i = 0; i < elements.size(); ++i) std::memcpy(&elements[i], &host[i * bytes], bytes);
  return elements;
}

std::string OutputArray::faults(const Elements& want, const Context& context) const {
  const Elements got = download(context);
  if (got.size() != want.size()) return "The test expects another size.";
  const auto [is, should] = std::ranges::mismatch(got, want);
  if (is != got.end())
    return detail::concat("Element ", is - got.begin(), std::hex, " is 0x", *is, ", not 0x", *should);
  return memory_.guards_intact() ? "" : "Writes outside the result.";
}

}  // namespace halftile::test
