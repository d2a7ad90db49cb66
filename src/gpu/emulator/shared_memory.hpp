#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <halftile/kernel/arch/emulated/machine.hpp>

namespace halftile::emulator::detail {

/// A block's shared memory. It remembers who last touched each byte, so it finds a race in whatever order threads run:
/// between two barriers, a byte that one thread writes is that thread's alone.
class SharedMemory {
 public:
  explicit SharedMemory(int bytes) : bytes_(bytes), history_(bytes) {}

  /// Forgets what was written.
  void begin_block() { first_epoch_ = ++epoch_; }
  void pass_barrier() { ++epoch_; }

  void load(const SharedAccess& access, int thread, void* to);
  void store(const SharedAccess& access, int thread, const void* from);

  /// The two ends of an asynchronous store. Between them, nobody may touch its bytes.
  void reserve(const SharedAccess& access, int thread);
  void land(const SharedAccess& access, const void* from);

 private:
  static constexpr std::int16_t kSeveral = -1;
  static constexpr std::uint64_t kInFlight = 1ULL << 47;

  /// An epoch is the time between two barriers.
  struct History {
    std::uint64_t written : 48;
    std::int64_t writer : 16;
    std::uint64_t read : 48;
    std::int64_t reader : 16;
  };

  void check_bounds(const SharedAccess& access, int thread, const char* verb) const;
  void check_writer(const SharedAccess& access, int thread, const char* verb, const History& byte) const;
  void mark_written(const SharedAccess& access, int thread, std::uint64_t when);

  std::vector<std::byte> bytes_;
  std::vector<History> history_;
  std::uint64_t first_epoch_ = 0;
  std::uint64_t epoch_ = 0;
};

}  // namespace halftile::emulator::detail
