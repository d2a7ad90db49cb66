#pragma once

#include <map>
#include <tuple>
#include <vector>

#include <halftile/emulator.hpp>
#include <halftile/kernel/arch/emulated/machine.hpp>

namespace halftile::emulator::detail {

/// Shared memory has 32 banks of four bytes. A wave's access is served in phases of up to 32 lanes and 128 bytes, and a
/// phase takes as many cycles as the most words that it wants from one bank.
///
/// Lanes run one after another here, so the n-th time that each of them passes a line counts as one instruction.
class Banks {
 public:
  explicit Banks(Architecture architecture) : architecture_(architecture) {}

  void record(const SharedAccess& access, int lane, bool load);
  /// Counts and forgets the accesses since the wave's last barrier or wave-wide instruction.
  void settle(Counts& counts);

 private:
  [[nodiscard]] int phase(int lane, int bytes, bool load) const;

  using Instruction = std::tuple<const char*, int, int, bool>;  // File, line, bytes, and whether it loads.

  Architecture architecture_;
  std::map<std::tuple<Instruction, int>, int> passes_;                   // By lane.
  std::map<std::tuple<Instruction, int, int>, std::vector<int>> words_;  // By pass and phase.
};

}  // namespace halftile::emulator::detail
