// A stand-in for AMD's runtime, under a soname of its own as in PyTorch's wheel. It reports the chips that
// FAKE_HIP_CHIPS lists between commas, of which only the first has memory pools. It notes launches, and runs none.
#include "fake_hip.hpp"

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <set>
#include <sstream>
#include <string>

namespace {

std::vector<std::string> chips() {
  std::istringstream list(std::getenv("FAKE_HIP_CHIPS"));
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

template <class T>
hipError_t answer(T* result, T value) {
  *result = value;
  return hipSuccess;
}

}  // namespace

FakeHip& fake_hip() {
  static FakeHip state;
  return state;
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): HIP names these.

hipError_t hipRuntimeGetVersion(int* version) { return answer(version, 60'300'000); }
hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t /*status*/) { return "not in the fake"; }

hipError_t hipGetDeviceCount(int* count) { return answer(count, static_cast<int>(chips().size())); }
hipError_t hipGetDevice(int* device) { return answer(device, fake_hip().current_device); }
hipError_t hipSetDevice(int device) { return answer(&fake_hip().current_device, device); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  *properties = {};
  std::string("Fake").copy(properties->name, sizeof(properties->name) - 1);
  (chips().at(device) + ":xnack-").copy(properties->gcnArchName, sizeof(properties->gcnArchName) - 1);
  properties->multiProcessorCount = 8;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return attribute == hipDeviceAttributeMemoryPoolsSupported ? answer(value, device == 0 ? 1 : 0)
                                                             : hipErrorNotSupported;
}

hipError_t hipMalloc(void** memory, std::size_t bytes) {
  ++fake_hip().live_allocations;
  return answer(memory, std::aligned_alloc(256, (bytes + 255) / 256 * 256));
}

hipError_t hipFreeAsync(void* memory, hipStream_t /*stream*/) {
  --fake_hip().live_allocations;
  std::free(memory);
  return hipSuccess;
}

hipError_t hipFree(void* memory) {
  fake_hip().early_frees += fake_hip().busy ? 1 : 0;
  return hipFreeAsync(memory, nullptr);
}

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  return properties->location.id == 0 ? answer(pool, reinterpret_cast<hipMemPool_t>(&fake_hip()))
                                      : hipErrorNotSupported;
}

hipError_t hipMemPoolSetAttribute(hipMemPool_t /*pool*/, hipMemPoolAttr /*attribute*/, void* /*value*/) {
  return hipSuccess;
}

hipError_t hipMallocFromPoolAsync(void** memory, std::size_t bytes, hipMemPool_t /*pool*/, hipStream_t /*stream*/) {
  ++fake_hip().pool_allocations;
  return hipMalloc(memory, bytes);
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t /*stream*/) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t /*stream*/) { return answer(&fake_hip().busy, false); }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* /*mode*/) { return hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t /*stream*/, hipStreamCaptureStatus* status) {
  return answer(status, fake_hip().capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone);
}

hipError_t hipLaunchKernel(const void* /*kernel*/, dim3 grid, dim3 block, void** /*arguments*/,
                           std::size_t /*shared_bytes*/, hipStream_t /*stream*/) {
  fake_hip().launches.push_back({fake_hip().current_device, grid.x, block.x});
  return answer(&fake_hip().busy, true);
}

// The modules must find these, but no test calls them.
hipError_t hipEventCreate(hipEvent_t*) { return hipErrorNotSupported; }
hipError_t hipEventDestroy(hipEvent_t) { return hipErrorNotSupported; }
hipError_t hipEventElapsedTime(float*, hipEvent_t, hipEvent_t) { return hipErrorNotSupported; }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipErrorNotSupported; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipErrorNotSupported; }
hipError_t hipGraphDestroy(hipGraph_t) { return hipErrorNotSupported; }
hipError_t hipGraphExecDestroy(hipGraphExec_t) { return hipErrorNotSupported; }
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t*, hipGraph_t, unsigned long long) {
  return hipErrorNotSupported;
}
hipError_t hipGraphLaunch(hipGraphExec_t, hipStream_t) { return hipErrorNotSupported; }
hipError_t hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode) { return hipErrorNotSupported; }
hipError_t hipStreamCreate(hipStream_t*) { return hipErrorNotSupported; }
hipError_t hipStreamDestroy(hipStream_t) { return hipErrorNotSupported; }
hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t*) { return hipErrorNotSupported; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, std::size_t*, hipStream_t*) { return hipErrorNotSupported; }

// The compiler makes a module of kernels call these as it loads and unloads.
extern "C" void* __hipRegisterFatBinary(const void* code) {
  // Each of a module's sources registers its own code.
  static std::set<const void*> modules;
  Dl_info module{};
  dladdr(code, &module);
  modules.insert(module.dli_fbase);
  fake_hip().modules = static_cast<int>(modules.size());
  return &modules;
}
extern "C" void __hipRegisterFunction() {}
extern "C" void __hipUnregisterFatBinary() {}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
