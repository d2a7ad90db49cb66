#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <iostream>

#include "arrays.hpp"

using namespace halftile;

void example::report_bandwidth(const std::string& label, Device device, double bytes,
                               const std::function<void()>& call) {
  const bool emulated = device.kind == Device::Kind::emulator;
  const int calls = emulated ? 1 : 100;
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  synchronize(device);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  std::cout << std::left << std::setw(34) << label << std::right << std::fixed << std::setprecision(1) << std::setw(10)
            << seconds * 1e6 << " us" << std::setw(9) << bytes / seconds / 1e9 << " GB/s"
            << (emulated ? " (the emulator's speed, not a GPU's)\n" : "\n");
}

namespace {

bool parse_count(const char* text, std::int64_t& count) {
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, count);
  return parsed.ec == std::errc{} && parsed.ptr == end && count >= 1 && count <= 1 << 30;
}

Device default_device() {
  const std::vector<Device> all = devices();
  const auto gpu = std::ranges::find_if(
      all, [](Device one) { return one.kind == Device::Kind::cuda || one.kind == Device::Kind::hip; });
  return gpu != all.end() ? *gpu : find_device("emulator:cdna3");
}

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t count = 0;
  if (argc > 3 || (argc == 3 && !parse_count(argv[2], count)) || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: " << argv[0] << " [DEVICE [COUNT]]\n"
              << "The default device is the first GPU, else emulator:cdna3.\n"
              << "COUNT goes from 1 to 2^30; the default is 2^24, or 2^16 on an emulator.\n";
    return 2;
  }
  const Device device = argc > 1 ? find_device(argv[1]) : default_device();
  if (count == 0) count = device.kind == Device::Kind::emulator ? 1 << 16 : 1 << 24;
  std::cout << count << " elements on " << describe(device) << '\n';
  kernel::dispatch(device, [&]<kernel::Target kOn>() { example::run_on_arrays<kOn>(device, count); });
  std::cout << "passed\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "failed: " << error.what() << '\n';
  return 1;
}
