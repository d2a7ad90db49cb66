#pragma once

#include <cstddef>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace halftile::emulator::detail {

/// A place to continue from, with a stack of its own.
class Fiber {
 public:
  /// Stands for whatever is running when it first switches away.
  Fiber() = default;
  /// Calls `entry`, which must never return, when it is first switched to.
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  /// Drops the stack without unwinding it.
  ~Fiber();

  /// Called by the running fiber; returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void begin();

  void (*entry_)() = nullptr;
  std::byte* mapping_ = nullptr;
  const void* stack_ = nullptr;
  std::size_t stack_bytes_ = 0;
#if defined(__x86_64__)
  void* context_ = nullptr;
#else
  ucontext_t context_{};
#endif
};

}  // namespace halftile::emulator::detail
