#include "team.hpp"

#include <pthread.h>

#include <algorithm>

namespace halftile::detail {
namespace {

constexpr double kNanosecondsPerWorker = 15'000;
constexpr int kMaxThreads = 1024;  // libgomp ends the process if it cannot start a thread.

bool in_forked_child = false;

// Registered on loading, as another library may start OpenMP's threads before our first call.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

}  // namespace

int available_threads(const Context& context) {
  if (in_forked_child) return 1;
  return std::min(context.threads > 0 ? context.threads : omp_get_max_threads(), kMaxThreads);
}

Team::Team(const Context& context, double nanoseconds)
    : threads_(available_threads(context)),
      workers_(static_cast<int>(std::clamp<double>(nanoseconds / kNanosecondsPerWorker, 1, threads_))) {}

}  // namespace halftile::detail
