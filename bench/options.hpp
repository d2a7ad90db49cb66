// Command-line options that the benchmarks share.
#pragma once

#include <array>
#include <cstdint>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include <CLI/CLI.hpp>

#include "core/fail.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {

template <class Item>
CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<Item>& list, const std::string& help) {
  CLI::Option* const option = app.add_option(flag, list, help)->delimiter(',');
  return list.empty() ? option : option->capture_default_str();
}

template <class Number>
void add_positive(CLI::App& app, const std::string& flag, Number& value, const std::string& help) {
  app.add_option(flag, value, help)->check(CLI::PositiveNumber)->capture_default_str();
}

inline void add_effort(CLI::App& app, measure::Effort& effort) {
  add_positive(app, "--seconds", effort.seconds, "Time that each implementation runs in each row");
  add_positive(app, "--rounds", effort.rounds, "Interleaved rounds that share this time");
}

/// Reads sizes such as "4096x768".
template <std::size_t kCount>
std::array<std::int64_t, kCount> parse_sizes(const std::string& text) {
  std::array<std::int64_t, kCount> sizes{};
  std::istringstream stream(text);
  bool valid = true;
  for (std::int64_t& size : sizes) {
    valid &= (&size == sizes.data() || stream.get() == 'x') && stream >> size && size > 0;
  }
  if (!valid || !stream.eof()) {
    throw CLI::ValidationError(text, detail::concat("expected ", kCount, " sizes joined by x"));
  }
  return sizes;
}

template <class Sizes, std::size_t kCount>
void add_sizes(CLI::App& app, const std::string& flag, std::vector<Sizes>& list, const std::string& help) {
  const auto read = [&list](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      list.push_back(std::apply([](auto... sizes) { return Sizes{sizes...}; }, parse_sizes<kCount>(text)));
    }
  };
  app.add_option_function<std::vector<std::string>>(flag, read, help)->delimiter(',');
}

}  // namespace halftile::bench
