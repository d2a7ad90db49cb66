// The threads of one call.
#pragma once

#include <omp.h>

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <optional>

#include <halftile/device.hpp>

namespace halftile::detail {

/// OpenMP's number of threads, but within the CPU quota unless somebody chose it: through the variable
/// OMP_NUM_THREADS, or by setting it to other than its default, which is one for each of the `processors`.
int default_threads(int openmp_threads, int processors, bool has_variable, std::optional<int> quota);

/// The threads that a call may use. In a forked child that is one, as libgomp would wait for its parent's threads.
int available_threads(const Context& context);

class Team {
 public:
  /// Takes only as many workers as repay their waking, for work that lasts about this long on one thread.
  Team(const Context& context, double nanoseconds);

  [[nodiscard]] int workers() const { return workers_; }

  /// Calls `body(task, worker)` once for each task below `count`, in any order. The body must not throw.
  template <class Body>
  void for_each(std::int64_t count, const Body& body) const {
    if (workers_ == 1 || count == 1) {
      for (std::int64_t task = 0; task < count; ++task) body(task, 0);
      return;
    }
    std::atomic<std::int64_t> next = 0;
    // Each thread has its own modes for rounding and subnormals, and the bits must not depend on who takes a task.
    std::fenv_t callers;
    std::fegetenv(&callers);
    // Spare threads join and stay idle: libgomp would end them, and the next large call would have to start new ones.
#pragma omp parallel num_threads(threads_)
    if (const int worker = omp_get_thread_num(); worker < workers_) {
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&callers);
      for (std::int64_t task = next++; task < count; task = next++) body(task, worker);
      std::fesetenv(&own);
    }
  }

 private:
  int threads_;
  int workers_;
};

}  // namespace halftile::detail
