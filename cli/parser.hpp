// The command line's grammar. Only parser.cpp includes CLI11, which is slow to compile.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <halftile/dtype.hpp>

#include "command.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own.
class App;
}

namespace halftile::cli {

/// Binds a command's arguments to its variables, whose values on entry are the defaults.
class Arguments {
 public:
  explicit Arguments(CLI::App& command) : command_(command) {}

  /// Text for the end of the command's help.
  void explain(const char* text);

  /// No argument is then wrong usage.
  void take_any();

  /// Required, in the order of the calls.
  void positional(const char* name, std::string& value, const char* help);
  void positional(const char* name, std::int64_t& size, const char* help);

  void flag(const char* name, bool& value, const char* help);
  void option(const char* name, const char* placeholder, std::string& value, const char* help);
  void choice(const char* name, std::string& value, const std::vector<std::string>& choices, const char* help);
  /// Some of the choices, between commas.
  void choices(const char* name, std::vector<std::string>& values, const std::vector<std::string>& choices,
               const char* help);
  /// May be given many times.
  void patterns(const char* name, std::vector<std::string>& values, const char* help);
  /// Positive numbers between commas.
  void counts(const char* name, std::vector<std::int64_t>& values, const char* help);
  void dtype(std::optional<DType>& value, const char* help);
  /// One of these types, by its name.
  void type(const char* name, std::optional<DType>& value, const std::vector<DType>& choices, const char* help);
  /// Makes it wrong usage to give the first option without the second, or with another value.
  void needs_same(const char* name, const char* other);

 private:
  CLI::App& command_;
};

/// What the user asked for.
struct Invocation {
  /// Null after --help, --version or wrong usage, which have been answered already.
  std::unique_ptr<Command> command;
  bool json = false;
  int exit_status = 0;
};

Invocation parse(int argc, const char* const* argv, std::span<const CommandEntry> commands);

}  // namespace halftile::cli
