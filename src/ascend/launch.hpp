// A product as the kernel's arguments, and its launch on the emulator.
#pragma once

#include <cstddef>
#include <vector>

#include "ascend/emulator/program.hpp"
#include "core/problem.hpp"

namespace halftile::ascend {

struct Launch {
  std::vector<emulated::Program> programs;
  std::vector<emulated::Region> global_memory;

  void run() const { emulated::run(programs, global_memory); }
};

std::size_t workspace_bytes(int cube_cores);

/// The problem's strides must be those that kernel/arguments.hpp asks for.
Launch prepare_launch(const detail::Problem& problem, int cube_cores, std::byte* workspace);

}  // namespace halftile::ascend
