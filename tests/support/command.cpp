#include "support/command.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <stdexcept>

#include <nlohmann/json.hpp>

namespace halftile::test {
namespace {

std::string shell_word(const fs::path& path) {
  std::string word = "'";
  for (const char c : path.string()) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

}  // namespace

CommandResult run_command(const Scratch& scratch, const std::string& arguments, const std::string& setup) {
  const fs::path binary = fs::read_symlink("/proc/self/exe").replace_filename("halftile");
  const Scratch streams;
  const std::string line = "cd " + shell_word(scratch / "") + " && " + setup + " && exec " + shell_word(binary) + " >" +
                           shell_word(streams / "out") + " 2>" + shell_word(streams / "err") + " " + arguments;
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, streams.read("out"), streams.read("err")};
}

Json report_of(const Scratch& scratch, const std::string& arguments) {
  const CommandResult result = run_command(scratch, arguments + " --json");
  if (result.status != 0 || !result.err.empty()) throw std::runtime_error(arguments + ": " + result.err);
  return Json::parse(result.out);
}

testing::AssertionResult ends_with(const CommandResult& result, int status, const Names& phrases) {
  const std::string& message = status == 0 ? result.out : result.err;
  bool matches = result.status == status;
  for (const std::string& phrase : phrases) matches = matches && message.find(phrase) != std::string::npos;
  return testing::AssertionResult(matches) << "status " << result.status << ": " << result.out << result.err;
}

}  // namespace halftile::test
