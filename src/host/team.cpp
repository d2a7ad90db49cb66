#include "host/team.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "host/cpu_quota.hpp"

namespace halftile::detail {
namespace {

constexpr double kNanosecondsPerWorker = 15'000;
constexpr int kMaxThreads = 1024;  // libgomp ends the process if it cannot start a thread.

bool in_forked_child = false;

// Registered on loading, as another library may start OpenMP's threads before our first call.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

}  // namespace

int default_threads(int openmp_threads, int processors, bool has_variable, std::optional<int> quota) {
  const bool chosen = has_variable || openmp_threads != processors;
  return chosen || !quota ? openmp_threads : std::min(openmp_threads, *quota);
}

int available_threads(const Context& context) {
  if (in_forked_child) return 1;
  if (context.threads > 0) return std::min(context.threads, kMaxThreads);
  // The quota limits the whole team, not only its workers: spare threads spin, which would use the quota up.
  static const std::optional<int> quota = cpu_quota();
  static const int processors = omp_get_num_procs();
  static const bool has_variable = [] {
    const char* value = std::getenv("OMP_NUM_THREADS");
    return value != nullptr && *value != '\0';
  }();
  return std::min(default_threads(omp_get_max_threads(), processors, has_variable, quota), kMaxThreads);
}

Team::Team(const Context& context, double nanoseconds)
    : threads_(available_threads(context)),
      workers_(static_cast<int>(std::clamp<double>(nanoseconds / kNanosecondsPerWorker, 1, threads_))) {}

}  // namespace halftile::detail
