#include <halftile/buffer.hpp>

#include "api/find_backend.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

void copy(const Buffer& buffer, void* to, const void* from, std::size_t bytes, const Context& context) {
  if (bytes > buffer.size()) {
    detail::fail(Error::Kind::value, "cannot copy ", bytes, " bytes: the buffer has ", buffer.size());
  }
  if (bytes != 0) detail::backend(buffer.device()).runtime->copy(to, from, bytes, context.stream);
}

}  // namespace

Buffer::Buffer(std::size_t bytes, Device device) : memory_(nullptr, Release{device}), size_(bytes) {
  const detail::Runtime& runtime = *detail::backend(device).runtime;
  if (bytes != 0) memory_.reset(runtime.allocate(bytes));
}

void Buffer::Release::operator()(std::byte* memory) const noexcept { detail::backend(device).runtime->release(memory); }

void Buffer::copy_from(std::span<const std::byte> other, const Context& context) {
  copy(*this, data(), other.data(), other.size(), context);
}

void Buffer::copy_to(std::span<std::byte> other, const Context& context) const {
  copy(*this, other.data(), data(), other.size(), context);
}

}  // namespace halftile
