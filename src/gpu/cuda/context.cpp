#include "gpu/cuda/context.hpp"

#include "gpu/cuda/driver.hpp"

namespace halftile::gpu::inline cuda {
namespace {

// The runtime's own calls would not do: they create a primary context on a thread that has none.
struct Driver {
  PFN_cuCtxGetCurrent_v4000 get_current = HALFTILE_DRIVER_FUNCTION(cuCtxGetCurrent, 4000);
  PFN_cuCtxSetCurrent_v4000 set_current = HALFTILE_DRIVER_FUNCTION(cuCtxSetCurrent, 4000);
  PFN_cuCtxGetDevice_v2000 get_device = HALFTILE_DRIVER_FUNCTION(cuCtxGetDevice, 2000);
  PFN_cuCtxGetId_v12000 get_id = HALFTILE_DRIVER_FUNCTION(cuCtxGetId, 12000);
  PFN_cuStreamGetCtx_v9020 get_stream_context = HALFTILE_DRIVER_FUNCTION(cuStreamGetCtx, 9020);
  PFN_cuStreamIsCapturing_v10000 is_capturing = HALFTILE_DRIVER_FUNCTION(cuStreamIsCapturing, 10000);
  /// Null in a driver from before green contexts.
  PFN_cuCtxGetDevResource_v12040 get_resource =
      find_in_driver<PFN_cuCtxGetDevResource_v12040>("cuCtxGetDevResource", 12040);
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

bool current_context_is_on(int index) {
  CUdevice device = -1;
  return driver().get_device(&device) == CUDA_SUCCESS && device == index;
}

/// Null for the default streams, which every context has, and during a capture, which the question could invalidate.
CUcontext context_of(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return nullptr;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (driver().is_capturing(stream, &capture) == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE)
    return nullptr;
  CUcontext context = nullptr;
  return driver().get_stream_context(stream, &context) == CUDA_SUCCESS ? context : nullptr;
}

}  // namespace

CurrentDevice::CurrentDevice(int index, void* stream) {
  driver().get_current(&callers_);
  // Kernels run in their stream's context, so that is the one whose SMs count.
  if (CUcontext streams = context_of(static_cast<CUstream>(stream)); streams != nullptr && streams != callers_) {
    replaced_ = driver().set_current(streams) == CUDA_SUCCESS;
    if (current_context_is_on(index)) return;
    restore();
  }
  // Asking for the device of no context would show as an error under compute-sanitizer.
  if (callers_ != nullptr && current_context_is_on(index)) return;
  // This creates the primary context if need be, and replaces the top of the thread's stack with it.
  const cudaError_t status = cudaSetDevice(index);
  replaced_ = true;
  if (status != cudaSuccess) restore();
  check(status, "selecting a device");
}

// Setting no context pops the stack, which then is as empty as it was.
// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has already found the driver.
void CurrentDevice::restore() noexcept {
  if (replaced_) driver().set_current(callers_);
  replaced_ = false;
}

ContextId ContextId::current() {
  CUcontext context = nullptr;
  driver().get_current(&context);
  ContextId id{reinterpret_cast<std::uintptr_t>(context)};
  driver().get_id(context, &id.serial);
  return id;
}

int context_processors() {
  CUcontext context = nullptr;
  driver().get_current(&context);
  CUdevResource resource{};
  const bool known = driver().get_resource != nullptr &&
                     driver().get_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return known ? static_cast<int>(resource.sm.smCount) : 0;
}

}  // namespace halftile::gpu::inline cuda
