#include "gpu/emulator/shared_memory.hpp"

#include <cstring>

#include "gpu/emulator/bug.hpp"

namespace halftile::emulator::detail {
namespace {

template <class... Parts>
[[noreturn]] void report(const SharedAccess& access, int thread, const char* verb, const Parts&... parts) {
  report_bug("at ", access.site, ", thread ", thread, " of block ", block_index(), " ", verb, " ", access.bytes,
             " bytes of shared memory at offset ", access.offset, ", ", parts...);
}

}  // namespace

void SharedMemory::check_bounds(const SharedAccess& access, int thread, const char* verb) const {
  if (access.offset < 0 || access.offset > std::ssize(bytes_) - access.bytes) {
    report(access, thread, verb, "out of bounds: the launch asked for ", bytes_.size(), " bytes");
  }
  if (access.offset % access.alignment != 0) report(access, thread, verb, "which is not aligned to ", access.alignment);
}

inline void SharedMemory::check_writer(const SharedAccess& access, int thread, const char* verb,
                                       const History& byte) const {
  if (byte.written == kInFlight + first_epoch_) {
    report(access, thread, verb, "before thread ", static_cast<int>(byte.writer), " has waited for its copy to there");
  }
  if (byte.written == epoch_ && byte.writer != thread) {
    report(access, thread, verb, "which thread ", static_cast<int>(byte.writer), " writes: a barrier is missing");
  }
}

void SharedMemory::load(const SharedAccess& access, int thread, void* to) {
  check_bounds(access, thread, "reads");
  for (History& byte : std::span(history_).subspan(access.offset, access.bytes)) {
    check_writer(access, thread, "reads", byte);
    if (byte.written % kInFlight < first_epoch_) {
      report(access, thread, "reads", "before it is written: a write or a barrier is missing");
    }
    byte.reader = static_cast<std::int16_t>(byte.read == epoch_ && byte.reader != thread ? kSeveral : thread);
    byte.read = epoch_;
  }
  std::memcpy(to, &bytes_[access.offset], access.bytes);
}

void SharedMemory::mark_written(const SharedAccess& access, int thread, std::uint64_t when) {
  check_bounds(access, thread, "writes");
  for (History& byte : std::span(history_).subspan(access.offset, access.bytes)) {
    check_writer(access, thread, "writes", byte);
    if (byte.read == epoch_ && byte.reader != thread) {
      report(access, thread, "writes", "which another thread reads: a barrier is missing");
    }
    byte.writer = static_cast<std::int16_t>(thread);
    byte.written = when;
  }
}

void SharedMemory::store(const SharedAccess& access, int thread, const void* from) {
  mark_written(access, thread, epoch_);
  std::memcpy(&bytes_[access.offset], from, access.bytes);
}

void SharedMemory::reserve(const SharedAccess& access, int thread) {
  mark_written(access, thread, kInFlight + first_epoch_);
}

void SharedMemory::land(const SharedAccess& access, const void* from) {
  for (History& byte : std::span(history_).subspan(access.offset, access.bytes)) byte.written = epoch_;
  std::memcpy(&bytes_[access.offset], from, access.bytes);
}

}  // namespace halftile::emulator::detail
