// For tests of how calls treat the CUDA driver's state.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <halftile/quantized.hpp>

#include "api/find_backend.hpp"
#include "support/array.hpp"
#include "support/fixture.hpp"

/// Calls a function of the driver, which the tests do not link either, and gives its status.
#define TRY_DRIVER(name, version, ...) \
  reinterpret_cast<PFN_##name##_v##version>(::halftile::test::driver_function(#name, version))(__VA_ARGS__)
/// The same, but throws if it fails. It cannot pass `name` on to the above, as cuda.h would add a suffix to it.
#define DRIVER(name, version, ...)                                                                               \
  ::halftile::test::require(                                                                                     \
      reinterpret_cast<PFN_##name##_v##version>(::halftile::test::driver_function(#name, version))(__VA_ARGS__), \
      #name)

namespace halftile::test {

inline void* driver_function(const std::string& name, unsigned version) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name.c_str(), &function, version, cudaEnableDefault);
  if (function == nullptr) throw std::runtime_error("the driver has no " + name);
  return function;
}

inline void require(CUresult status, const std::string& name) {
  if (status != CUDA_SUCCESS) throw std::runtime_error(name + " gave error " + std::to_string(status));
}

inline CUcontext current_context() {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, 4000, &context);
  return context;
}

/// Setting it up creates no context.
class CudaTest : public testing::Test {
 protected:
  static constexpr Device kGpu{Device::Kind::cuda};

  void SetUp() override {
    try {
      describe(kGpu);
    } catch (const Error& absent) {
      GTEST_SKIP() << absent.what();
    }
  }
  ~CudaTest() override { alarm(0); }

  static const detail::Runtime& runtime() { return *detail::backend(kGpu).runtime; }

  /// Products that take scratch memory and that do not, with one wave of tiles and with several.
  static Cases products() {
    return Cases()
        .shapes({{264, 200, 328}, {128, 16, 8192}, {2056, 520, 136}})
        .each(&Case::sparse, {false, true})
        .each(&Case::b_spacing, {Spacing::padded, Spacing::shifted});
  }

  /// Makes every kind of call on a stream, and says what is wrong with the results or with the thread's context.
  static std::string faults_of_all_calls(Device device, void* stream = nullptr) {
    CUcontext callers = current_context();
    const Context context{.stream = stream};
    std::string faults;
    const auto step = [&](const std::string& what, const std::function<std::string()>& call) {
      watch(what);
      if (const std::string found = call(); !found.empty()) faults += what + ": " + found + "\n";
      if (current_context() != callers) faults += what + " changed the thread's context.\n";
    };
    const Cases cases = products();
    for (const std::string& kernel : kernels(device)) {
      for (const Case& problem : cases.list()) {
        step("A product on " + kernel, [&] {
          Trial trial(problem, {device, kernel});
          trial.call(context);
          const std::string found = trial.faults(context);
          return found.empty() ? found : trial.describe() + ": " + found;
        });
      }
    }
    step("Packing", [&] {
      const auto value = [](std::int64_t row, std::int64_t col) { return col % 4 < 2 ? 0.0 : 1.0 + row + col; };
      Matrix dense(device, DType::f16, 70, 300);
      Matrix expanded(device, DType::f16, 70, 300);
      dense.fill(value);
      prune(dense.view(), dense.view(), {}, context);
      const SparseMatrix sparse = compress(dense.view(), context);
      decompress(sparse, expanded.view(), context);
      synchronize(device, context);
      return expanded.faults(value);
    });
    // On an H100, 32 blocks wait for the pieces of these sums: more than a small context has SMs.
    step("Sums of columns", [&] {
      const InputArray x(device, DType::i32, {1024, 8192}, Elements(1024 * 8192, 3));
      const OutputArray out(device, DType::i64, {8192});
      sum(x.view(), out.view(), 0, context);
      return out.faults(Elements(8192, 3 * 1024), context);
    });
    step("A whole sum, and quantising", [&] {
      const InputArray ones(device, DType::f32, {1 << 20}, Elements(1 << 20, 0x3f80'0000));
      const OutputArray total(device, DType::f32, {});
      const OutputArray bytes(device, DType::u8, {1 << 20});
      sum(ones.view(), total.view(), {}, context);
      quantize_u8(ones.view(), bytes.view(), 1, 4, context);
      return total.faults({0x4980'0000}, context) + bytes.faults(Elements(1 << 20, 5), context);
    });
    // Where the context has clusters of 8 blocks, it takes one.
    step("Quantising a long token", [&] {
      Matrix token(device, DType::f16, 1, 16'384);
      Matrix codes(device, DType::int8, 1, 16'384);
      Matrix scale(device, DType::f32, 1, 1);
      const auto code = [](std::int64_t /*row*/, std::int64_t col) { return col == 9000 ? 127.0 : col % 50 * 1.0; };
      token.fill([&](std::int64_t row, std::int64_t col) { return 2 * code(row, col); });
      quantize_into(token.view(), {codes.view(), scale.view(), {}, Granularity::row()}, {}, context);
      synchronize(device, context);
      return codes.faults(code);
    });
    return faults;
  }

  /// Expects no faults from a function that runs in a new process, which has not used a GPU yet.
  static void expect_in_new_process(const std::function<std::string()>& find_faults) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // It starts the program again, where the default would only fork.
    const auto run = [&] {
      const std::string faults = find_faults();
      std::cerr << faults;
      std::_Exit(faults.empty() ? 0 : 1);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }
};

}  // namespace halftile::test
