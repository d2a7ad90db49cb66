// A kernel's scalar code runs first, on the host, and each built-in that it calls adds an instruction to its core's
// program. So the scalar code must not read what the instructions write.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ascend/emulator/memory.hpp"

namespace halftile::ascend::emulated {

/// Pipe `from` sets it, and pipe `to` waits for it. Between cores, the scalar unit waits and `from` plays no part.
struct Flag {
  pipe_t from = PIPE_S;
  pipe_t to = PIPE_S;
  int id = 0;
  bool between_cores = false;

  auto operator<=>(const Flag&) const = default;
};

struct Instruction {
  enum class Kind : std::uint8_t { work, barrier, set, wait };

  Kind kind;
  pipe_t pipe;
  Site site;
  Flag flag{};
  std::function<void(Memory&)> work{};
};

/// While this bit of CTRL is set, the vector mask holds a number of elements, and repeats are not read.
inline constexpr int kCountedMaskBit = 56;

/// They start in states that suit no kernel, as the kernel before may have left anything in them.
struct Registers {
  std::uint64_t ctrl = std::uint64_t{1} << kCountedMaskBit;
  std::uint64_t mask[2]{};  ///< The low word first
  std::uint64_t fmatrix[2]{};
  bool stores_one_matrix = false;
  bool l1_wraps = true;
  bool stores_are_atomic = true;
  bool has_ffts_address = false;
};

/// Cores are numbered by block: a cube core, then its vector cores.
using Program = std::vector<Instruction>;

std::ostream& operator<<(std::ostream& stream, const Flag& flag);

/// The core whose scalar code is running on this thread.
struct Recording {
  int core;
  int blocks;
  Registers registers{};
  Program program{};
};

Recording& recording();

std::vector<Program> record(int blocks, const std::function<void()>& on_cube_core,
                            const std::function<void()>& on_vector_core);

/// Throws an `Error` of kind `device` at the first bug, naming the lines that made the instructions.
void run(std::span<const Program> programs, std::span<const Region> global_memory);

inline void issue(pipe_t pipe, Site site, std::function<void(Memory&)> work) {
  recording().program.push_back({Instruction::Kind::work, pipe, site, {}, std::move(work)});
}

/// An operand that the instruction's bits cannot hold would be cut short without a word.
inline void check_range(Site site, const char* operand, std::int64_t value, std::int64_t low, std::int64_t high) {
  if (value < low || value > high) report_bug(site, " gives ", operand, " ", value, ", outside ", low, " to ", high);
}

inline void check_set(Site site, bool is_set, const char* call) {
  if (!is_set) report_bug(site, " needs ", call, " before it");
}

/// For the forms of an instruction that nothing here uses, which must not pass for others.
inline void check_modelled(Site site, bool is_modelled, const char* form) {
  if (!is_modelled) report_bug(site, " uses ", form, ", which is not emulated");
}

}  // namespace halftile::ascend::emulated
