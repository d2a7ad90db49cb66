#include <halftile/timing.hpp>

#include <utility>

#include "api/find_backend.hpp"

namespace halftile {

Replay record_calls(Device device, std::function<void(void* stream)> calls) {
  return detail::backend(device).runtime->record(std::move(calls));
}

}  // namespace halftile
