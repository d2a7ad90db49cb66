#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <random>
#include <vector>

#include <halftile/emulator.hpp>
#include <halftile/kernel/arch/emulated/machine.hpp>

#include "gpu/emulator/banks.hpp"
#include "gpu/emulator/fiber.hpp"
#include "gpu/emulator/shared_memory.hpp"

namespace halftile::emulator::detail {

/// A launch in progress.
struct Grid {
  const Launch& launch;
  Counts* counts;  ///< Null unless someone observes.
  std::mt19937_64 random;
  std::vector<int> blocks_to_run{};
};

/// Where a thread waits for others.
struct Stop {
  enum class Kind : std::uint8_t { end, barrier, instruction };

  Kind kind = Kind::end;
  const char* name = "the end of the kernel";
  Site site{"", 0};
  Execute execute = nullptr;
  void* operands = nullptr;
};

struct Copy {
  SharedAccess to;
  const void* from;
  int bytes;
  int group;
};

struct Thread {
  explicit Thread(void (*entry)()) : fiber(entry) {}

  Fiber fiber;
  Stop stop;
  std::vector<Copy> copies;
  int committed_groups = 0;
  int polls = 0;
};

/// Runs blocks, one at a time. Each thread is a fiber. A wave is drawn at random, and its lanes run in turn up to their
/// next stop, which must be the same for all of them.
class Block {
 public:
  explicit Block(Grid& grid);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  /// Runs all of the grid's blocks that have not begun.
  void run_all();

  /// The block of the calling GPU thread.
  static Block& current();

  [[nodiscard]] Grid& grid() const { return grid_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int thread_index() const { return running_; }
  [[nodiscard]] Thread& thread() const { return *threads_[running_]; }
  [[nodiscard]] SharedMemory& shared() { return shared_; }

  /// Suspends the running thread until those that it waits for have come too.
  void wait_at(const Stop& stop);
  void count_access(const SharedAccess& access, bool load);

 private:
  static void thread_main();

  void run(int index);
  void run_to_barrier();
  /// Returns where the wave stopped, having executed that if it is an instruction.
  Stop::Kind advance(int first_thread);
  void check_together(int first_thread, int end_thread) const;

  Grid& grid_;
  int lanes_;
  Block* outer_;
  SharedMemory shared_;
  Banks banks_;
  Fiber scheduler_;
  std::vector<std::unique_ptr<Thread>> threads_;
  std::exception_ptr failure_;
  int index_ = 0;
  int running_ = 0;
  int wave_end_ = 0;
};

}  // namespace halftile::emulator::detail
