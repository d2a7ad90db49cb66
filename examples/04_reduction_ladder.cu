// A sum of floats in six steps, from the textbook's first kernel to the library's. docs/reductions.md explains each
// gain. Elements past the end count as zeros, and every exchange through shared memory has its barrier.
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include <halftile/kernel/element.hpp>
#include <halftile/kernel/reduce.hpp>
#include <halftile/reduce.hpp>

#include "arrays.hpp"

using namespace halftile;
using namespace halftile::kernel;

namespace {

constexpr int kBlockThreads = 256;

struct Add {
  HALFTILE_DEVICE float operator()(float a, float b) const { return a + b; }
};

/// Each block sums `kPerThread` elements for each of its threads.
template <int kPerThread>
struct Rung {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kPerBlock = kThreads * kPerThread;

  const float* values;
  std::int64_t count;
  float* block_sums;

  [[nodiscard]] Grid grid() const { return {static_cast<int>(ceil_div(count, kPerBlock)), kThreads * 4}; }

  [[nodiscard]] HALFTILE_DEVICE float at(int index_in_block) const {
    const std::int64_t index = std::int64_t{block_index()} * kPerBlock + index_in_block;
    return index < count ? values[index] : 0;
  }

  HALFTILE_DEVICE void finish(float sum) const {
    if (thread_index() == 0) block_sums[block_index()] = sum;
  }
};

HALFTILE_DEVICE void add_in_shared(int to, int from) {
  store_shared(4 * to, load_shared<float>(4 * to) + load_shared<float>(4 * from));
}

/// The working threads are spread over all waves, so every wave runs every level with most of its lanes idle.
struct Interleaved : Rung<1> {
  HALFTILE_DEVICE void operator()() const {
    store_shared(4 * thread_index(), at(thread_index()));
    barrier();
    for (int distance = 1; distance < kThreads; distance *= 2) {
      if (thread_index() % (2 * distance) == 0) add_in_shared(thread_index(), thread_index() + distance);
      barrier();
    }
    finish(load_shared<float>(0));
  }
};

/// The working threads are the first ones, so whole waves drop out.
struct Sequential : Rung<1> {
  HALFTILE_DEVICE void operator()() const {
    store_shared(4 * thread_index(), at(thread_index()));
    barrier();
    for (int distance = kThreads / 2; distance > 0; distance /= 2) {
      if (thread_index() < distance) add_in_shared(thread_index(), thread_index() + distance);
      barrier();
    }
    finish(load_shared<float>(0));
  }
};

/// Lanes exchange registers. Only the waves' sums pass through shared memory, behind one barrier instead of nine.
struct WaveLevel : Rung<1> {
  HALFTILE_DEVICE void operator()() const {
    const float sum = wave_reduce(at(thread_index()), Add{});
    if (thread_index() % kWaveLanes == 0) store_shared(4 * (thread_index() / kWaveLanes), sum);
    barrier();
    if (thread_index() >= kWaveLanes) return;
    constexpr int kWaves = kThreads / kWaveLanes;
    finish(wave_reduce(load_shared<float>(4 * (thread_index() % kWaves)), Add{}, kWaves));
  }
};

/// Each thread has four loads of 16 bytes in flight, and the block's reduction serves 16 times the data.
struct WideLoads : Rung<16> {
  HALFTILE_DEVICE void operator()() const {
    const std::int64_t start = std::int64_t{block_index()} * kPerBlock;
    float sum = 0;
    if (start + kPerBlock <= count) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Chunk<float> four = reinterpret_cast<const Chunk<float>*>(values + start)[i * kThreads + thread_index()];
        sum += (four.items[0] + four.items[1]) + (four.items[2] + four.items[3]);
      }
    } else {
      for (int i = thread_index(); i < kPerBlock; i += kThreads) sum += at(i);
    }
    finish(block_reduce(sum, Add{}, kThreads));
  }
};

/// The sums of the blocks are the next pass's values. Returns the buffer that ends with the one sum, as 0 or 1.
int sum_in_passes(const float* values, std::int64_t count, example::DeviceVector<float> (&buffers)[2]) {
  for (int to = 0;; to = 1 - to) {
    const WideLoads pass{{values, count, buffers[to].data()}};
    launch(pass, pass.grid());
    values = pass.block_sums;
    count = pass.grid().blocks;
    if (count == 1) return to;
  }
}

std::vector<float> sums_of(const std::vector<float>& values, std::int64_t per_block) {
  std::vector<float> sums(ceil_div(std::ssize(values), per_block));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) sums[i / per_block] += values[i];
  return sums;
}

}  // namespace

template <>
void example::run_on_arrays<kTarget>(Device device, std::int64_t count) {
  // Small integers of both signs, whose sums are exact in any order.
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + 1) * 2654435761 % 1000003 % 8 * 2 - 7);
  DeviceVector<float> input(values, device);
  const auto poison = [&](std::int64_t size) { return DeviceVector<float>(std::vector<float>(size, NAN), device); };
  const double bytes = 4 * static_cast<double>(count);

  const auto climb = [&]<class Kernel>(const char* label, Kernel rung) {
    DeviceVector<float> sums = poison(ceil_div(count, Kernel::kPerBlock));
    rung = {{input.data(), count, sums.data()}};
    launch(rung, rung.grid());
    sums.check(label, sums_of(values, Kernel::kPerBlock));
    report_bandwidth(label, device, bytes, [&] { launch(rung, rung.grid()); });
  };
  climb("1 interleaved addressing", Interleaved{});
  climb("2 sequential addressing", Sequential{});
  climb("3 wave-level", WaveLevel{});
  climb("4 16-byte loads", WideLoads{});

  const std::int64_t blocks = ceil_div(count, WideLoads::kPerBlock);
  DeviceVector<float> buffers[2] = {poison(blocks), poison(ceil_div(blocks, WideLoads::kPerBlock))};
  buffers[sum_in_passes(input.data(), count, buffers)].check("passes", sums_of(values, count));
  report_bandwidth("5 passes down to one value", device, bytes, [&] { sum_in_passes(input.data(), count, buffers); });

  DeviceVector<float> total = poison(1);
  const ConstArrayView x{input.data(), DType::f32, {count}, {}, device};
  const ArrayView out{total.data(), DType::f32, {}, device};
  Buffer workspace(workspace_bytes(Reduction::sum, x, out), device);
  const auto library_sum = [&] { sum(x, out, {}, {.workspace = workspace.bytes()}); };
  library_sum();
  total.check("sum", sums_of(values, count));
  report_bandwidth("6 halftile::sum", device, bytes, library_sum);
}
