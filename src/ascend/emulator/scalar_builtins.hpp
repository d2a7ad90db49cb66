// The device compiler's types, and its built-ins for registers and synchronisation, on the emulator.
//
// In all three files of built-ins, the names and the order of the operands are the compiler's. Numbers are wider than
// it takes them, so that one that would be cut short is reported. The last parameter is the emulator's own.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <halftile/kernel/arch/float16.hpp>

#include "ascend/emulator/program.hpp"

// Marks of device code, and of the memory that a pointer is into.
#define __aicore__
#define __gm__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __ubuf__

namespace halftile::ascend {

using half = kernel::Half;
using bfloat16_t = kernel::BFloat16;
enum event_t : int { EVENT_ID0 };  // NOLINT(readability-identifier-naming)

using emulated::Site;

namespace emulated {

inline bool ctrl_bit(int bit) { return (recording().registers.ctrl >> bit & 1) != 0; }

/// How an instruction rounds a result.
template <class T>
T rounded(float value, bool keeps_inf_and_nan) {
  constexpr float kLargest = std::is_same_v<T, half>         ? 65504.0F
                             : std::is_same_v<T, bfloat16_t> ? 0x1.FEp127F
                                                             : std::numeric_limits<float>::max();
  if (!keeps_inf_and_nan) value = std::isnan(value) ? 0 : std::clamp(value, -kLargest, kLargest);
  return kernel::from_float<T>(value);
}

inline void synchronize(Instruction::Kind kind, pipe_t pipe, Flag flag, Site site) {
  // Huawei reserves the higher ids.
  check_range(site, "the flag", flag.id, 0, flag.between_cores ? 10 : 5);
  check_set(site, !flag.between_cores || recording().registers.has_ffts_address, "set_ffts_base_addr");
  check_modelled(site, pipe != PIPE_ALL || kind == Instruction::Kind::barrier, "a flag on PIPE_ALL");
  for (const pipe_t used : {pipe, flag.from, flag.to}) {
    const bool is_cube = recording().core % kCoresPerBlock == 0;
    if (is_cube ? used == PIPE_V : used == PIPE_M || used == PIPE_MTE1 || used == PIPE_FIX) {
      report_bug(site, " names the pipe ", name_of(used), ", which this kind of core lacks");
    }
  }
  recording().program.push_back({kind, pipe, site, flag});
}

}  // namespace emulated

inline int get_block_num() { return emulated::recording().blocks; }
inline int get_block_idx() { return emulated::recording().core / emulated::kCoresPerBlock; }
inline int get_subblockid() { return std::max(emulated::recording().core % emulated::kCoresPerBlock - 1, 0); }

inline std::uint64_t sbitset0(std::uint64_t bits, int bit) { return bits & ~(std::uint64_t{1} << bit); }
inline std::uint64_t sbitset1(std::uint64_t bits, int bit) { return bits | std::uint64_t{1} << bit; }
inline std::uint64_t get_ctrl() { return emulated::recording().registers.ctrl; }
inline void set_ctrl(std::uint64_t bits) { emulated::recording().registers.ctrl = bits; }
inline void set_mask_norm() { set_ctrl(sbitset0(get_ctrl(), emulated::kCountedMaskBit)); }
inline void set_vector_mask(std::uint64_t high, std::uint64_t low) {
  emulated::recording().registers.mask[0] = low;
  emulated::recording().registers.mask[1] = high;
}
/// The width of an image in the low 16 bits, and its height in the next.
inline void set_fmatrix(std::uint64_t bits) { emulated::recording().registers.fmatrix[0] = bits; }
inline void set_fmatrix_b(std::uint64_t bits) { emulated::recording().registers.fmatrix[1] = bits; }
inline void set_nd_para(std::uint64_t bits) {
  emulated::recording().registers.stores_one_matrix = (bits & 0xFFFF) == 1;
}
inline void set_l1_3d_size(std::uint64_t bytes) { emulated::recording().registers.l1_wraps = bytes != 0; }
inline void set_ffts_base_addr(std::uint64_t /*address*/) { emulated::recording().registers.has_ffts_address = true; }
inline void set_atomic_none() { emulated::recording().registers.stores_are_atomic = false; }

inline void pipe_barrier(pipe_t pipe, Site site = Site::caller()) {
  emulated::synchronize(emulated::Instruction::Kind::barrier, pipe, {}, site);
}

inline void set_flag(pipe_t from, pipe_t to, event_t id, Site site = Site::caller()) {
  emulated::synchronize(emulated::Instruction::Kind::set, from, {from, to, id}, site);
}

inline void wait_flag(pipe_t from, pipe_t to, event_t id, Site site = Site::caller()) {
  emulated::synchronize(emulated::Instruction::Kind::wait, to, {from, to, id}, site);
}

inline void ffts_cross_core_sync(pipe_t pipe, int message, Site site = Site::caller()) {
  emulated::check_modelled(site, (message & 0xFF) == kPeersMessage, "a message to other than a core's peers");
  emulated::synchronize(emulated::Instruction::Kind::set, pipe, {.id = message >> 8, .between_cores = true}, site);
}

inline void wait_flag_dev(int id, Site site = Site::caller()) {
  emulated::synchronize(emulated::Instruction::Kind::wait, PIPE_S, {.id = id, .between_cores = true}, site);
}

}  // namespace halftile::ascend
