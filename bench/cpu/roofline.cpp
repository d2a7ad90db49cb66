#include "roofline.hpp"

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include <halftile/buffer.hpp>

#include "cpu/isa/isa.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {
namespace {

using detail::cpu::Isa;

constexpr int kLoops = 100'000;
constexpr int kInstructionsPerLoop = 12;
constexpr int kIssueTrials = 2000;  // Enough to outlast a busy neighbour on a shared core
constexpr int kReadTrials = 10;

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

/// Reads a word of each cache line, in this many streams for each thread.
template <int kStreams>
double read_rate(const Buffer& buffer) {
  const auto* const words = reinterpret_cast<const std::uint64_t*>(buffer.data());
  const auto lines = static_cast<std::int64_t>(buffer.size() / 64 / kStreams);
  return static_cast<double>(buffer.size()) / best_seconds(kReadTrials, [&] {
           std::uint64_t sum = 0;
#pragma omp for schedule(static)
           for (std::int64_t line = 0; line < lines; ++line) {
             for (std::int64_t stream = 0; stream < kStreams; ++stream) sum += words[(stream * lines + line) * 8];
           }
           asm volatile("" ::"r"(sum));
         });
}

/// CPUs differ in the number of streams that keeps their memory busiest.
double best_read_rate() {
  Buffer buffer(300'000'000);
  std::ranges::fill(buffer.bytes(), std::byte{1});
  return std::max({read_rate<1>(buffer), read_rate<4>(buffer), read_rate<12>(buffer)});
}

}  // namespace

Roofline measure_roofline() {
  const Isa isa = detail::cpu::best_isa();
  const double f32 = isa >= Isa::avx512 ? flops(16, HALFTILE_ISSUE_LOOP("vfmadd231ps", "zmm"))
                                        : flops(8, HALFTILE_ISSUE_LOOP("vfmadd231ps", "ymm"));
  const double pairs = isa >= Isa::avx512bf16 ? flops(32, HALFTILE_ISSUE_LOOP("vdpbf16ps", "zmm")) : 0;
  return {best_read_rate(), f32, pairs};
}

}  // namespace halftile::bench
