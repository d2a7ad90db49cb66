// A command is one file with one class, and a row in main.cpp.
#pragma once

#include <memory>
#include <string>

#include <nlohmann/json_fwd.hpp>

namespace halftile::cli {

class Arguments;

using Json = nlohmann::ordered_json;

/// A command fills in both forms, and the user sees one of them.
struct Report {
  Json& json;
  std::string text{};
  /// What a check found wrong. The report is printed all the same, and the exit status is 1.
  std::string failure{};
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Arguments& arguments) = 0;
  virtual void run(Report& report) = 0;
};

struct CommandEntry {
  const char* name;
  /// Null for a command that is not for users, which the help leaves out.
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_compress();
std::unique_ptr<Command> make_decompress();
std::unique_ptr<Command> make_devices();
std::unique_ptr<Command> make_inspect();
std::unique_ptr<Command> make_layout();
std::unique_ptr<Command> make_matmul();
std::unique_ptr<Command> make_place();
std::unique_ptr<Command> make_quantize();

}  // namespace halftile::cli
