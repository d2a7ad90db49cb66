// What the stand-in for AMD's runtime has been asked to do.
#pragma once

#include <cstdint>
#include <vector>

struct FakeHip {
  struct Launch {
    int device;
    std::int64_t blocks;
    std::int64_t block_threads;
  };

  std::vector<Launch> launches;
  int current_device = 0;
  int modules = 0;  ///< Of kernels, that have registered themselves.
  int pool_allocations = 0;
  int live_allocations = 0;
  int early_frees = 0;  ///< Of plain memory, with no wait since the last launch.
  bool busy = false;
  bool capturing = false;  ///< For the test to set.
};

extern "C" FakeHip& fake_hip();
