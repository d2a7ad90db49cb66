#include "roofline.hpp"

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include <halftile/buffer.hpp>

#include "cpu/isa/isa.hpp"
#include "cpu/isa/tile_config.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {
namespace {

using detail::cpu::Isa;

constexpr int kLoops = 100'000;
constexpr int kInstructionsPerLoop = 12;
constexpr int kIssueTrials = 500;  // Enough to outlast a busy neighbour on a shared core
constexpr int kReadTrials = 5;

// Twelve independent accumulators, of zeros: these instructions take the same time on any normal values.
#define HALFTILE_ISSUE_LOOP(instruction, kind)                                                                        \
  [] {                                                                                                                \
    int loops = kLoops;                                                                                               \
    asm volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction " %%" kind "14, %%" kind            \
                 "15, %%" kind "\\sum\n.endr\ndec %0\njnz 1b\nvzeroupper"                                             \
                 : "+r"(loops)::"cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                             \
  }

/// The least time that all threads take to run a job, each once.
template <class Job>
double best_seconds(int trials, const Job& job) {
  const measure::Job timed{[&](int /*copy*/, void* /*stream*/) {
#pragma omp parallel
    job();
  }};
  double best = measure::time_eager({}, timed, 1);
  for (int trial = 1; trial < trials; ++trial) best = std::min(best, measure::time_eager({}, timed, 1));
  return best;
}

template <class Job>
double flops(int multiply_adds_per_instruction, const Job& job) {
  return 2.0 * multiply_adds_per_instruction * kInstructionsPerLoop * kLoops * omp_get_max_threads() /
         best_seconds(kIssueTrials, job);
}

/// Four independent sums. On zeros the tiles draw little power, so real data may run at a lower clock.
double amx_flops() {
  constexpr int kTileLoops = 10'000;
  const auto issue = [] {
    int loops = kTileLoops;
    asm volatile(
        "ldtilecfg %1\n1:\n.irp sum,0,1,2,3\ntdpbf16ps %%tmm6, %%tmm4, %%tmm\\sum\n.endr\ndec %0\njnz 1b\ntilerelease"
        : "+r"(loops)
        : "m"(detail::cpu::kWholeTiles)
        : "cc");
  };
  return 2.0 * 16 * 16 * 32 * 4 * kTileLoops * omp_get_max_threads() / best_seconds(kIssueTrials, issue);
}

/// Each thread reads this many streams.
template <int kStreams>
void read(std::span<const std::byte> bytes) {
  const auto* const words = reinterpret_cast<const std::uint64_t*>(bytes.data());
  const auto lines = static_cast<std::int64_t>(bytes.size() / 64 / kStreams);
#pragma omp parallel
  {
    std::uint64_t sum = 0;
#pragma omp for schedule(static) nowait
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t stream = 0; stream < kStreams; ++stream) sum += words[(stream * lines + line) * 8];
    }
    asm volatile("" ::"r"(sum));
  }
}

/// CPUs differ in the number of streams that keeps their memory busiest.
void find_best_read(Roofline& roofline) {
  Buffer buffer(300'000'000);
  std::ranges::fill(buffer.bytes(), std::byte{1});
  for (int trial = 0; trial < kReadTrials; ++trial) {
    for (const auto each : {read<1>, read<4>, read<12>}) {
      const double seconds =
          measure::time_eager({}, {[&](int /*copy*/, void* /*stream*/) { each(buffer.bytes()); }}, 1);
      if (const double rate = static_cast<double>(buffer.size()) / seconds; rate > roofline.bytes_per_second) {
        roofline.bytes_per_second = rate;
        roofline.read = each;
      }
    }
  }
}

}  // namespace

Roofline measure_roofline() {
  const Isa isa = detail::cpu::best_isa();
  Roofline roofline{};
  find_best_read(roofline);
  roofline.f32_flops = isa >= Isa::avx512 ? flops(16, HALFTILE_ISSUE_LOOP("vfmadd231ps", "zmm"))
                                          : flops(8, HALFTILE_ISSUE_LOOP("vfmadd231ps", "ymm"));
  if (isa >= Isa::avx512bf16) roofline.bf16_flops = flops(32, HALFTILE_ISSUE_LOOP("vdpbf16ps", "zmm"));
  if (detail::cpu::has_avx512_vnni()) roofline.int8_ops = flops(64, HALFTILE_ISSUE_LOOP("vpdpbusd", "zmm"));
  if (isa >= Isa::amx && detail::cpu::amx_is_permitted()) roofline.amx_flops = amx_flops();
  return roofline;
}

}  // namespace halftile::bench
