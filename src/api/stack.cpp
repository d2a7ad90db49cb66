// Packs stacks of weights.
#include <halftile/batch.hpp>

#include <algorithm>

#include "api/arguments.hpp"
#include "core/batch.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::fail;

template <class View>
const View& first_of(std::span<const View> weights) {
  if (weights.empty()) fail(Error::Kind::value, "a stack needs at least one weight");
  return weights.front();
}

void check_alike(std::size_t index, const ConstMatrixView& weight, const ConstMatrixView& first) {
  if (weight.rows == first.rows && weight.cols == first.cols && weight.dtype == first.dtype &&
      weight.device == first.device) {
    return;
  }
  const auto text = [](const ConstMatrixView& view) {
    return detail::concat(detail::shape_of(view), " ", name(view.dtype), " on ", name(view.device));
  };
  fail(Error::Kind::value, "weight ", index, " of the stack is ", text(weight), ", but the first is ", text(first));
}

/// Calls `pack(index, bytes)` for each weight, and adds the index to its errors.
template <class Pack>
std::pair<Buffer, StackView> pack_each(std::size_t count, std::size_t bytes, Device device, const Pack& pack) {
  const std::size_t stride = (bytes + 127) / 128 * 128;  // Each weight starts on a cache line.
  Buffer storage(count * stride, device);
  StackView view{ConstMatrixView{}, static_cast<std::int64_t>(count), static_cast<std::int64_t>(stride)};
  for (std::size_t index = 0; index < count; ++index) {
    try {
      const auto packed = pack(index, storage.bytes().subspan(index * stride, bytes));
      if (index == 0) view.first = packed;
    } catch (const Error& error) {
      fail(error.kind(), "in weight ", index, " of the stack, ", error.what());
    }
  }
  return {std::move(storage), view};
}

}  // namespace

Weight StackView::at(std::int64_t index) const {
  if (index < 0 || index >= count) fail(Error::Kind::value, "a stack of ", count, " has no weight ", index);
  Weight weight = first;
  std::visit([&](auto& view) { view.data = detail::advanced(view.data, index * stride_bytes); }, weight);
  return weight;
}

PackedStack compress(std::span<const ConstMatrixView> weights, const Context& context) {
  const ConstMatrixView& first = first_of(weights);
  for (std::size_t i = 0; i < weights.size(); ++i) check_alike(i, weights[i], first);
  auto [storage, view] =
      pack_each(weights.size(), packed_bytes(first.rows, first.cols, first.dtype, first.device), first.device,
                [&](std::size_t i, std::span<std::byte> bytes) { return compress_into(weights[i], bytes, context); });
  return {std::move(storage), view};
}

PackedStack prepack(std::span<const QuantizedView> weights, std::optional<bool> sparse, const Context& context) {
  const ConstMatrixView& first = first_of(weights).codes;
  QuantizedFormat format = packed_format(weights.front(), false, context);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    check_alike(i, weights[i].codes, first);
    if (packed_format(weights[i], false, context) == format) continue;
    fail(Error::Kind::value, "weight ", i, " of the stack differs from the first in its granularity, the type of its ",
         "scales, or having zero points");
  }
  const auto is_sparse = [&](const QuantizedView& weight) { return packed_format(weight, {}, context).sparse; };
  format.sparse = sparse ? *sparse : std::ranges::all_of(weights, is_sparse);
  auto [storage, view] = pack_each(weights.size(), packed_bytes(first.rows, first.cols, format, first.device),
                                   first.device, [&](std::size_t i, std::span<std::byte> bytes) {
                                     return prepack_into(weights[i], format.sparse, bytes, context);
                                   });
  return {std::move(storage), view};
}

}  // namespace halftile
