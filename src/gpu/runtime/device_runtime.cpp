#include "gpu/runtime/device_runtime.hpp"

#include <memory>

#if defined(__HIP_PLATFORM_AMD__)
#include "gpu/hip/context.hpp"
#else
#include "gpu/cuda/context.hpp"
#include "gpu/cuda/partition.hpp"
#endif

namespace halftile::gpu::inline HALFTILE_VENDOR {
namespace {

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

/// Owns a handle that `create(&handle)` makes.
template <class Handle, class Create>
std::shared_ptr<Handle> make_handle(cudaError_t (*destroy)(Handle*), Create create) {
  Handle* handle = nullptr;
  check(create(&handle), "recording a graph");
  return {handle, destroy};
}

}  // namespace

std::byte* DeviceRuntime::allocate(std::size_t bytes) const {
  const CurrentDevice current(index_);
  void* memory = nullptr;
  check_allocation(cudaMalloc(&memory, bytes), bytes, index_);
  return static_cast<std::byte*>(memory);
}

void DeviceRuntime::release(std::byte* memory) const noexcept {
  try {
    as_current(nullptr, [&] { cudaFree(memory); });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The context is lost or the process is ending, and the memory goes with it.
  }
}

std::byte* DeviceRuntime::allocate_scratch(std::size_t bytes, void* stream) const {
  return scratch_.allocate(bytes, as_stream(stream));
}

void DeviceRuntime::release_scratch(std::byte* memory, void* stream) const noexcept {
  scratch_.release(memory, as_stream(stream));
}

void DeviceRuntime::copy(void* to, const void* from, std::size_t bytes, void* stream) const {
  const CurrentDevice current(index_, stream);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "copying memory");
  check(cudaStreamSynchronize(as_stream(stream)), "copying memory");
}

void DeviceRuntime::synchronize(void* stream) const {
  const CurrentDevice current(index_, stream);
  check(cudaStreamSynchronize(as_stream(stream)), "waiting for a stream");
}

detail::Replay DeviceRuntime::record(std::function<void(void* stream)> calls) const {
  const CurrentDevice current(index_);
  const auto stream = make_handle(cudaStreamDestroy, cudaStreamCreate);
  const auto end_capture = [&] {
    return make_handle(cudaGraphDestroy, [&](cudaGraph_t* graph) { return cudaStreamEndCapture(stream.get(), graph); });
  };
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), "recording a graph");
  try {
    calls(stream.get());
  } catch (...) {
    end_capture();
    throw;
  }
  const auto graph = make_handle(cudaGraphExecDestroy, [&](cudaGraphExec_t* executable) {
    return cudaGraphInstantiateWithFlags(executable, end_capture().get(), 0);
  });
  const auto make_event = [] {
    return make_handle(cudaEventDestroy, [](cudaEvent_t* e) { return cudaEventCreate(e); });
  };

  return [this, stream, graph, start = make_event(), stop = make_event()](int times) {
    const CurrentDevice replaying(index_, stream.get());
    check(cudaEventRecord(start.get(), stream.get()), "replaying a graph");
    for (int i = 0; i < times; ++i) check(cudaGraphLaunch(graph.get(), stream.get()), "replaying a graph");
    check(cudaEventRecord(stop.get(), stream.get()), "replaying a graph");
    check(cudaEventSynchronize(stop.get()), "replaying a graph");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "replaying a graph");
    return milliseconds * 1e-3;
  };
}

void DeviceRuntime::as_current(void* stream, const std::function<void()>& launches) const {
  const CurrentDevice current(index_, stream);
  launches();
}

detail::Partition DeviceRuntime::partition() const { return current_partition(index_); }

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
