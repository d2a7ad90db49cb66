#include "gpu/emulator/fiber.hpp"

#include <sys/mman.h>

#include "core/fail.hpp"

#if defined(__x86_64__)
// Saves the registers that a call preserves on one stack, and takes them from another. `swapcontext` would add a system
// call to each switch, and a matrix instruction takes a switch for every lane.
extern "C" void halftile_switch_stack(void** save, void* load);
asm(R"(
  .pushsection .text
  .type halftile_switch_stack, @function
halftile_switch_stack:
  .irp name, rbx, rbp, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  ret
  .popsection
)");
#endif

// AddressSanitizer must be told of each switch. Without it, these are null.
[[gnu::weak]] void asan_start_switch(void** state, const void* stack,
                                     std::size_t bytes) asm("__sanitizer_start_switch_fiber");
[[gnu::weak]] void asan_finish_switch(void* state, const void** stack,
                                      std::size_t* bytes) asm("__sanitizer_finish_switch_fiber");
[[gnu::weak]] void asan_unpoison(const void* memory, std::size_t bytes) asm("__asan_unpoison_memory_region");

namespace halftile::emulator::detail {
namespace {

constexpr std::size_t kGuardBytes = std::size_t{64} << 10;
constexpr std::size_t kStackBytes = std::size_t{512} << 10;

thread_local Fiber* leaving = nullptr;
thread_local Fiber* entering = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), stack_bytes_(kStackBytes) {
  void* mapping = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED)
    halftile::detail::fail(Error::Kind::memory, "out of host memory for the emulator's stacks");
  mprotect(mapping, kGuardBytes, PROT_NONE);
  mapping_ = static_cast<std::byte*>(mapping);
  stack_ = mapping_ + kGuardBytes;
#if defined(__x86_64__)
  // Stacks that all began at the top of a page would compete for the same few cache sets.
  thread_local std::size_t stagger = 0;
  stagger = (stagger + 448) % 4096;
  auto** top = reinterpret_cast<void**>(mapping_ + kGuardBytes + kStackBytes - stagger);
  top[-2] = reinterpret_cast<void*>(&begin);  // Above it a null return address, below it six registers.
  context_ = top - 8;
#else
  getcontext(&context_);
  context_.uc_stack.ss_sp = mapping_ + kGuardBytes;
  context_.uc_stack.ss_size = kStackBytes;
  makecontext(&context_, begin, 0);
#endif
}

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
  if (asan_unpoison != nullptr) asan_unpoison(stack_, stack_bytes_);
  munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::begin() {
  if (asan_finish_switch != nullptr) {
    asan_finish_switch(nullptr, &leaving->stack_, &leaving->stack_bytes_);
  }
  entering->entry_();
}

void Fiber::switch_to(Fiber& next) {
  leaving = this;
  entering = &next;
  void* sanitizer_state = nullptr;
  if (asan_start_switch != nullptr) {
    asan_start_switch(&sanitizer_state, next.stack_, next.stack_bytes_);
  }
#if defined(__x86_64__)
  halftile_switch_stack(&context_, next.context_);
#else
  swapcontext(&context_, &next.context_);
#endif
  if (asan_finish_switch != nullptr) {
    asan_finish_switch(sanitizer_state, &leaving->stack_, &leaving->stack_bytes_);
  }
}

}  // namespace halftile::emulator::detail
