#include "core/backend.hpp"

#include <memory>

#include "core/fail.hpp"

namespace halftile::detail {

Scratch::Scratch(const Runtime& runtime, std::size_t bytes, const Context& context) : stream_(context.stream) {
  if (bytes == 0) return;
  if (context.workspace.data() == nullptr) {
    data_ = runtime.allocate_scratch(bytes, stream_);
    owner_ = &runtime;
    return;
  }
  void* start = context.workspace.data();
  std::size_t size = context.workspace.size();
  if (size < workspace_for(bytes)) {
    fail(Error::Kind::value, "the workspace has ", size, " bytes, but this call needs ", workspace_for(bytes));
  }
  data_ = static_cast<std::byte*>(std::align(kAlignment, bytes, start, size));
}

Scratch::~Scratch() {
  if (owner_ != nullptr) owner_->release_scratch(data_, stream_);
}

}  // namespace halftile::detail
