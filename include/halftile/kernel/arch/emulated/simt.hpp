// simt.hpp on the emulator. cuda.hpp says what each function does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <halftile/kernel/arch/emulated/machine.hpp>
#include <halftile/kernel/arch/float16.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET {

namespace machine = emulator::detail;

namespace emulated_detail {

#if defined(HALFTILE_CDNA)
inline constexpr auto kArchitecture = machine::Architecture::cdna3;
#else
inline constexpr auto kArchitecture = machine::Architecture::sm80;
#endif

template <class T>
inline constexpr DType kDType = [] {
  static_assert(kernel::detail::kIsFloat16<T>, "this instruction takes Half or BFloat16");
  return std::is_same_v<T, Half> ? DType::f16 : DType::bf16;
}();

}  // namespace emulated_detail

inline constexpr int kWaveLanes = machine::wave_lanes(emulated_detail::kArchitecture);

using machine::block_count;
using machine::block_index;
using machine::commit_copies;
using machine::thread_index;

inline void barrier(machine::Site site = machine::Site::caller()) { machine::barrier(site); }

template <class T>
T shuffle(T value, int lane, machine::Site site = machine::Site::caller()) {
  return bit_cast<T>(machine::shuffle(bit_cast<std::uint32_t>(value), lane, site));
}

template <class T>
T shuffle_xor(T value, int mask, machine::Site site = machine::Site::caller()) {
  return shuffle(value, thread_index() ^ mask, site);
}

template <class T>
T load_shared(int offset, machine::Site site = machine::Site::caller()) {
  T value;
  machine::load_shared({offset, sizeof(T), alignof(T), site}, &value);
  return value;
}

template <class T>
void store_shared(int offset, const T& value, machine::Site site = machine::Site::caller()) {
  machine::store_shared({offset, sizeof(T), alignof(T), site}, &value);
}

#if defined(HALFTILE_CDNA)
namespace copy_detail {

inline Chunk<std::uint32_t> load_chunk(const void* from, int bytes, machine::Site site = machine::Site::caller()) {
  Chunk<std::uint32_t> chunk{{~0U, ~0U, ~0U, ~0U}};  // NaN, for whatever follows in memory.
  machine::load_global(&chunk, from, bytes, site);
  return chunk;
}

}  // namespace copy_detail
#else
struct ChunkCopy {
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): a copy has state on other targets.
  void start(int offset, const void* from, int bytes, machine::Site site = machine::Site::caller()) {
    machine::start_copy(offset, from, bytes, site);
  }

  void finish(int /*offset*/) const {}
};

template <int kPending>
void wait_for_copies() {
  machine::wait_for_copies(kPending);
}
#endif

// One thread of a launch runs at a time, so plain accesses are atomic and ordered.

inline void device_fence() {}

inline std::uint64_t atomic_load(const std::uint64_t* word) {
  machine::poll();
  return *word;
}

inline void atomic_store(std::uint64_t* word, std::uint64_t value) { *word = value; }

inline std::uint64_t atomic_add(std::uint64_t* word, std::uint64_t value) {
  return std::exchange(*word, *word + value);
}

inline std::uint64_t atomic_min(std::uint64_t* word, std::uint64_t value) {
  return std::exchange(*word, std::min(*word, value));
}

inline std::uint64_t atomic_compare_swap(std::uint64_t* word, std::uint64_t expected, std::uint64_t value) {
  machine::poll();
  return std::exchange(*word, *word == expected ? value : *word);
}

template <int kThreads, class... Parameters>
void launch(void (*function)(Parameters...), Grid grid, void* /*stream*/,
            std::type_identity_t<Parameters>... arguments) {
  machine::launch(
      {emulated_detail::kArchitecture, grid.blocks, kThreads, grid.shared_bytes, [&] { function(arguments...); }});
}

template <class Kernel>
void launch(const Kernel& kernel, Grid grid, void* /*stream*/ = nullptr) {
  machine::launch(
      {emulated_detail::kArchitecture, grid.blocks, Kernel::kThreads, grid.shared_bytes, std::cref(kernel)});
}

}  // namespace halftile::kernel::inline HALFTILE_TARGET
