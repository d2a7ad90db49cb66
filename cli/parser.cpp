#include "parser.hpp"

#include <charconv>
#include <map>

#include <CLI/CLI.hpp>

#include "core/types.hpp"

namespace halftile::cli {
namespace {

/// Takes decimal digits only, and respells them, as CLI11 would read 010 as octal.
CLI::Validator at_least(std::int64_t least) {
  const auto check = [least](std::string& text) -> std::string {
    std::int64_t value = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc{} || parsed.ptr != end || value < least) {
      return '"' + text + "\" is not a whole number of at least " + std::to_string(least);
    }
    text = std::to_string(value);
    return "";
  };
  return {check, ""};
}

std::string usage_error(const CLI::App* app, const CLI::Error& error) {
  const std::vector<CLI::App*> chosen = app->get_subcommands();
  const std::string command = chosen.empty() ? "halftile" : "halftile " + chosen.front()->get_name();
  const std::vector<std::string> unread = app->remaining(true);
  // CLI11 reports what is missing first, but a misspelt word is the likelier cause.
  const std::string unknown = chosen.empty() ? "unknown command " : "unexpected argument ";
  return command + ": " + (unread.empty() ? error.what() : unknown + unread.front()) + "\nSee `" + command +
         " --help`.\n";
}

}  // namespace

void Arguments::explain(const char* text) { command_.footer(text); }

void Arguments::take_any() { command_.allow_extras(); }

void Arguments::positional(const char* name, std::string& value, const char* help) {
  command_.add_option(name, value, help)->required()->option_text(" ");
}

void Arguments::positional(const char* name, std::int64_t& size, const char* help) {
  command_.add_option(name, size, help)->required()->transform(at_least(0))->option_text(" ");
}

void Arguments::flag(const char* name, bool& value, const char* help) { command_.add_flag(name, value, help); }

void Arguments::option(const char* name, const char* placeholder, std::string& value, const char* help) {
  command_.add_option(name, value, help)->option_text(placeholder);
}

void Arguments::choice(const char* name, std::string& value, const std::vector<std::string>& choices,
                       const char* help) {
  command_.add_option(name, value, help)->check(CLI::IsMember(choices))->option_text("NAME");
}

void Arguments::choices(const char* name, std::vector<std::string>& values, const std::vector<std::string>& choices,
                        const char* help) {
  command_.add_option(name, values, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(choices))
      ->option_text("NAME,NAME,...");
}

void Arguments::patterns(const char* name, std::vector<std::string>& values, const char* help) {
  command_.add_option(name, values, help)->allow_extra_args(false)->option_text("PATTERN");
}

void Arguments::counts(const char* name, std::vector<std::int64_t>& values, const char* help) {
  command_.add_option(name, values, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(at_least(1))
      ->option_text("N,N,...");
}

void Arguments::dtype(std::optional<DType>& value, const char* help) {
  std::vector<DType> floats;
  detail::for_each_dtype([&](DType dtype) {
    if (detail::is_standard_float(dtype)) floats.push_back(dtype);
  });
  type("--dtype", value, floats, help);
}

void Arguments::type(const char* name, std::optional<DType>& value, const std::vector<DType>& choices,
                     const char* help) {
  std::map<std::string, DType> types;
  std::string text;
  for (const DType dtype : choices) {
    types.emplace(halftile::name(dtype), dtype);
    text.append(text.empty() ? "" : "|").append(halftile::name(dtype));
  }
  command_
      .add_option_function<std::string>(
          name, [&value, types](const std::string& chosen) { value = types.at(chosen); }, help)
      ->check(CLI::IsMember(types))
      ->option_text(text);
}

void Arguments::needs_same(const char* name, const char* other) {
  CLI::Option* needed = command_.get_option(other);
  command_.get_option(name)->needs(needed)->check([needed](const std::string& value) {
    const bool differs = !needed->results().empty() && needed->results().back() != value;
    return differs ? value + " needs " + needed->get_name() + ' ' + value : "";
  });
}

Invocation parse(int argc, const char* const* argv, std::span<const CommandEntry> commands) {
  Invocation invocation;
  CLI::App app("Matrix products with 2:4 and quantised weights, and the checkpoints that hold them.", "halftile");
  app.set_version_flag("--version", "halftile " HALFTILE_VERSION);
  app.require_subcommand(1);
  app.failure_message(usage_error);
  std::map<std::string, std::unique_ptr<Command>> made;
  for (const CommandEntry& entry : commands) {
    CLI::App& command = *app.add_subcommand(entry.name, entry.summary == nullptr ? "" : entry.summary);
    if (entry.summary == nullptr) command.group("");
    Arguments arguments(command);
    (made[entry.name] = entry.make())->declare(arguments);
    arguments.flag("--json", invocation.json, "Print the report as JSON");
  }
  app.footer("`halftile SUBCOMMAND --help` says more. Exit status: 0 success, 1 failure, 2 wrong usage.");
  try {
    app.parse(argc, argv);
    invocation.command = std::move(made.at(app.get_subcommands().front()->get_name()));
  } catch (const CLI::ParseError& error) {
    if (argc == 1) std::cerr << app.help();
    invocation.exit_status = argc > 1 && app.exit(error) == 0 ? 0 : 2;
  }
  return invocation;
}

}  // namespace halftile::cli
