// What the emulated instruction wrappers ask of the emulator. All but `launch` act for the calling GPU thread.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include <halftile/dtype.hpp>
#include <halftile/export.hpp>
#include <halftile/kernel/arch/lane_map.hpp>

namespace halftile::emulator::detail {

enum class Architecture : std::uint8_t { cdna3, sm80 };

constexpr int wave_lanes(Architecture architecture) { return architecture == Architecture::cdna3 ? 64 : 32; }

/// A line of a kernel's source. As a default argument, `Site::caller()` is that of the call.
struct Site {
  const char* file;
  int line;

  static constexpr Site caller(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

struct Launch {
  Architecture architecture;
  int blocks;
  int threads;
  int shared_bytes;
  std::function<void()> kernel;
};

HALFTILE_API void launch(const Launch& launch);

HALFTILE_API int thread_index();
HALFTILE_API int block_index();
HALFTILE_API int block_count();
HALFTILE_API void barrier(Site site);

struct SharedAccess {
  int offset;
  int bytes;
  int alignment;
  Site site;
};

HALFTILE_API void load_shared(const SharedAccess& access, void* to);
HALFTILE_API void store_shared(const SharedAccess& access, const void* from);

/// Reads the first `bytes` of an aligned chunk of global memory, and leaves the rest of `to` as it is.
HALFTILE_API void load_global(void* to, const void* from, int bytes, Site site);

/// An asynchronous copy of one chunk, which lands only when it is waited for.
HALFTILE_API void start_copy(int offset, const void* from, int bytes, Site site);
HALFTILE_API void commit_copies();
HALFTILE_API void wait_for_copies(int pending_groups);

/// Announces an atomic read. Blocks run one at a time, so a thread that keeps reading has to let the others run.
HALFTILE_API void poll();

/// Waits for the whole wave, after which `execute` is called once, with the `operands` of each lane.
using Execute = void (*)(std::span<void* const> lanes);
HALFTILE_API void wave_instruction(const char* name, Execute execute, void* operands, Site site);

HALFTILE_API std::uint32_t shuffle(std::uint32_t value, int lane, Site site);

/// One lane's registers in a matrix instruction.
struct MatrixOperands {
  const kernel::LaneMap* map;
  DType dtype;  ///< Of the inputs. On CDNA3, fp8 is that chip's own fnuz.
  void* d;      ///< i32 for int8, and else f32.
  const std::uint32_t* a;
  const std::uint32_t* b;
  std::uint32_t index = 0;
  int index_lane_shift = 0;
};

HALFTILE_API void multiply(MatrixOperands operands, Site site);

}  // namespace halftile::emulator::detail
