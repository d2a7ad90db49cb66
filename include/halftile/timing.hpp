#pragma once

#include <functional>

#include <halftile/device.hpp>
#include <halftile/export.hpp>

namespace halftile {

/// Runs recorded calls `times` times, waits for them, and returns the seconds that they took together.
using Replay = std::function<double(int times)>;

/// Records calls in order to time them. `calls` must queue its work on the stream that it is given. On a GPU it runs
/// once, to be captured in a graph, so replays leave out the host's time to launch. Elsewhere each replay runs it.
HALFTILE_API Replay record_calls(Device device, std::function<void(void* stream)> calls);

}  // namespace halftile
