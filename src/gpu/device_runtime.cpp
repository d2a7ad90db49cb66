#include "gpu/device_runtime.hpp"

#include <cstdint>
#include <memory>

#include "fail.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {
namespace {

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

/// Makes a device current for a scope.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index) : index_(index) {
    check(cudaGetDevice(&previous_), "selecting a device");
    // Even if it is current: this binds its context to a new thread, for the driver's calls.
    check(cudaSetDevice(index), "selecting a device");
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }

 private:
  int index_;
  int previous_ = 0;
};

/// Owns a handle that `create(&handle)` makes.
template <class Handle, class Create>
std::shared_ptr<Handle> make_handle(cudaError_t (*destroy)(Handle*), Create create) {
  Handle* handle = nullptr;
  check(create(&handle), "recording a graph");
  return {handle, destroy};
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The error is reported here; the next call starts clean.
  detail::fail(status == cudaErrorMemoryAllocation ? Error::Kind::memory : Error::Kind::device,
               HALFTILE_VENDOR_NAME " failed while ", action, ": ", cudaGetErrorString(status));
}

void DeviceRuntime::check_allocation(cudaError_t status, std::size_t bytes) const {
  if (status != cudaSuccess) check(status, detail::concat("allocating ", bytes, " bytes on device ", index_).c_str());
}

std::byte* DeviceRuntime::allocate(std::size_t bytes) const {
  const CurrentDevice current(index_);
  void* memory = nullptr;
  check_allocation(cudaMalloc(&memory, bytes), bytes);
  return static_cast<std::byte*>(memory);
}

void DeviceRuntime::release(std::byte* memory) const noexcept {
  try {
    as_current([&] { cudaFree(memory); });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The context is lost or the process is ending, and the memory goes with it.
  }
}

// The default pool returns its memory at every synchronisation, and its settings are the application's.
void DeviceRuntime::create_pool() const {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, index_};
  std::uint64_t retained_bytes = std::uint64_t{128} << 20;
  // The first call may come during a capture, which would otherwise forbid this.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  cudaError_t status = cudaMemPoolCreate(&pool_, &properties);
  if (status == cudaSuccess) status = cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &retained_bytes);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status, "creating a memory pool");
}

std::byte* DeviceRuntime::allocate_scratch(std::size_t bytes, void* stream) const {
  std::call_once(pool_created_, [this] { create_pool(); });
  void* memory = nullptr;
  check_allocation(cudaMallocFromPoolAsync(&memory, bytes, pool_, as_stream(stream)), bytes);
  return static_cast<std::byte*>(memory);
}

void DeviceRuntime::release_scratch(std::byte* memory, void* stream) const noexcept {
  cudaFreeAsync(memory, as_stream(stream));
}

void DeviceRuntime::copy(void* to, const void* from, std::size_t bytes, void* stream) const {
  const CurrentDevice current(index_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "copying memory");
  check(cudaStreamSynchronize(as_stream(stream)), "copying memory");
}

void DeviceRuntime::synchronize(void* stream) const {
  const CurrentDevice current(index_);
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
    const CurrentDevice replaying(index_);
    check(cudaEventRecord(start.get(), stream.get()), "replaying a graph");
    for (int i = 0; i < times; ++i) check(cudaGraphLaunch(graph.get(), stream.get()), "replaying a graph");
    check(cudaEventRecord(stop.get(), stream.get()), "replaying a graph");
    check(cudaEventSynchronize(stop.get()), "replaying a graph");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "replaying a graph");
    return milliseconds * 1e-3;
  };
}

void DeviceRuntime::as_current(const std::function<void()>& launches) const {
  const CurrentDevice current(index_);
  launches();
}

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
