// The emulated memories. Every access is checked for its bounds, its alignment, and races.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ostream>
#include <span>
#include <vector>

#include "ascend/chip.hpp"
#include "gpu/emulator/bug.hpp"

namespace halftile::ascend {

/// S is the scalar unit, which issues the instructions of all the others. The names and numbers are the compiler's.
// NOLINTNEXTLINE(readability-identifier-naming)
enum pipe_t : int { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX = 10 };

namespace emulated {

using emulator::detail::report_bug;
using emulator::detail::Site;

inline constexpr int kPipes = PIPE_FIX + 1;
inline constexpr int kCoresPerBlock = 1 + kVectorCores;

const char* name_of(int pipe);

/// One run of an instruction.
struct Stamp {
  int pipe = 0;            ///< core * kPipes + its pipe_t
  std::uint32_t time = 0;  ///< Its place in that pipe, from 1
  Site site{};
};

std::ostream& operator<<(std::ostream& stream, const Stamp& stamp);

/// For each pipe of each core, how many of its instructions are known to have finished.
using Clock = std::vector<std::uint32_t>;

inline bool is_before(const Stamp& stamp, const Clock& clock) { return stamp.time <= clock[stamp.pipe]; }

enum class Space : std::uint8_t { l1, l0a, l0b, l0c, ub, global };

/// Host memory that a kernel may use as global memory.
struct Region {
  const void* data;
  std::size_t bytes;
  bool is_writable;
  /// If not 0, only the first `line_bytes` of each `pitch` belong to it.
  std::size_t pitch = 0;
  std::size_t line_bytes = 0;
};

class Memory {
 public:
  Memory(std::size_t cores, std::span<const Region> global);

  /// The accesses that follow are those of this instruction, which knows of what `clock` holds.
  void begin(const Stamp& now, const Clock& clock) {
    now_ = now;
    clock_ = &clock;
  }

  /// The `count` elements from `base[first]`. In a core's own buffer, `base` is an offset.
  template <class T>
  const T* read(Space space, const T* base, std::int64_t first, std::int64_t count) {
    return static_cast<const T*>(access(space, address_of(base, first), count * sizeof(T), false));
  }

  template <class T>
  T* write(Space space, T* base, std::int64_t first, std::int64_t count) {
    return static_cast<T*>(access(space, address_of(base, first), count * sizeof(T), true));
  }

 private:
  /// The last write of some bytes, and each pipe's last read since.
  struct History {
    Stamp write;
    std::vector<Stamp> reads;
  };
  /// Each history holds from its address up to the next one's.
  using Histories = std::map<std::uintptr_t, History>;

  struct Buffer {
    std::vector<std::byte> bytes;
    Histories histories{{0, {}}};
  };

  template <class T>
  static std::uintptr_t address_of(const T* base, std::int64_t first) {
    return reinterpret_cast<std::uintptr_t>(base) + first * sizeof(T);
  }

  void* access(Space space, std::uintptr_t address, std::size_t bytes, bool is_write);
  void check_races(Histories& histories, Space space, std::uintptr_t address, std::size_t bytes, bool is_write) const;

  std::vector<std::array<Buffer, 5>> buffers_;
  std::span<const Region> global_;
  Histories global_histories_{{0, {}}};
  Stamp now_;
  const Clock* clock_ = nullptr;
};

}  // namespace emulated
}  // namespace halftile::ascend
