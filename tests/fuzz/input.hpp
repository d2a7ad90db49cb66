// The fuzzer's input: the files of a model folder in one string.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"

namespace halftile::test {

/// Writes the files, and returns the path to open: their folder, or the file if there is only one.
fs::path unpack(std::string_view input, const Scratch& scratch);

/// Inputs that open, and between them have every form that the reader knows.
std::vector<std::string> seed_inputs();

}  // namespace halftile::test
