#pragma once

#include "gpu/runtime/check.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {

/// For a scope, lets this thread make calls such as `cudaMalloc`, which a graph capture on any thread may forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
