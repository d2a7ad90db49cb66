// Runs the real `halftile`, which lies beside the test binary.
#pragma once

#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <nlohmann/json_fwd.hpp>

#include "support/files.hpp"

namespace halftile::test {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string>;

struct CommandResult {
  int status;
  std::string out;
  std::string err;
};

/// In the scratch folder. `arguments` is shell text, and so is `setup`, which runs first.
CommandResult run_command(const Scratch& scratch, const std::string& arguments, const std::string& setup = "true");

/// The --json report of a command. Throws unless it succeeds, and says nothing on standard error.
Json report_of(const Scratch& scratch, const std::string& arguments);

/// Whether the command ended with this status, and a message that holds each of the phrases.
testing::AssertionResult ends_with(const CommandResult& result, int status, const Names& phrases);

}  // namespace halftile::test
