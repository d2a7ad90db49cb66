#include "bench_results.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "checkpoint/file.hpp"
#include "core/fail.hpp"
#include "core/join.hpp"
#include "measure/table.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using detail::concat;
using measure::fixed;
using measure::Table;
using measure::Timing;

constexpr const char* kUnclear = "unclear";

/// The formats side by side, on one layer or on all.
struct Comparison {
  [[nodiscard]] bool passed() const {
    return std::ranges::all_of(results, [](const FormatResult& result) { return result.verdict.passed(); });
  }
  [[nodiscard]] double speedup(std::size_t i) const { return results[0].timing.seconds / results[i].timing.seconds; }
  [[nodiscard]] double spread(std::size_t i) const {
    return std::max(results[0].timing.spread, results[i].timing.spread);
  }
  [[nodiscard]] bool is_clear(std::size_t i) const {
    return measure::differ_clearly(results[0].timing, results[i].timing);
  }
  [[nodiscard]] Json verdict(std::size_t i) const {
    return is_clear(i) ? Json(speedup(i) > 1 ? "faster" : "slower") : Json();
  }

  /// The fastest format that passed its check, and then those that are within the noise of it.
  [[nodiscard]] std::vector<std::string> leaders(bool with_sparse) const {
    std::vector<std::size_t> order;
    for (std::size_t i = 0; i < formats.size(); ++i) {
      if (results[i].verdict.passed() && (with_sparse || !formats[i].sparse)) order.push_back(i);
    }
    std::ranges::sort(order, {}, [&](std::size_t i) { return results[i].timing.seconds; });
    std::vector<std::string> names;
    for (const std::size_t i : order) {
      if (!measure::differ_clearly(results[order[0]].timing, results[i].timing)) names.emplace_back(formats[i].name);
    }
    return names;
  }

  std::span<const LayerFormat> formats;
  std::vector<FormatResult> results;
};

Comparison total_of(std::span<const LayerFormat> formats, std::span<const LayerResults> rows, std::int64_t tokens) {
  Comparison total{formats, std::vector<FormatResult>(formats.size())};
  for (const LayerResults& row : rows) {
    if (row.tokens != tokens) continue;
    for (std::size_t i = 0; i < formats.size(); ++i) {
      FormatResult& sum = total.results[i];
      sum.bytes += row.group.count * row.results[i].bytes;
      sum.timing = measure::add_calls(sum.timing, row.results[i].timing, row.group.count);
      if (sum.verdict.passed()) sum.verdict = row.results[i].verdict;
    }
  }
  return total;
}

Json winner_of(const std::vector<std::string>& leaders) { return leaders.size() == 1 ? Json(leaders[0]) : Json(); }

std::string winner_text(const std::vector<std::string>& leaders) {
  constexpr std::size_t kMostNamed = 3;
  if (leaders.size() <= 1) return leaders.empty() ? "none" : leaders[0];
  const std::size_t named = std::min(leaders.size(), kMostNamed);
  return concat(kUnclear, ": ", detail::join(std::span(leaders).first(named), " or "),
                named < leaders.size() ? concat(" or ", leaders.size() - named, " more") : "");
}

std::string microseconds_text(Timing timing) {
  return std::isnan(timing.seconds) ? "" : fixed(timing.seconds * 1e6, 1);
}

/// What a layer and a total share.
void add_comparison(const Comparison& comparison, Json& json) {
  json["dense_microseconds"] = comparison.results[0].timing.seconds * 1e6;
  for (std::size_t i = 0; i < comparison.formats.size(); ++i) {
    const LayerFormat& format = comparison.formats[i];
    const FormatResult& result = comparison.results[i];
    const Json against_dense{
        {"speedup", comparison.speedup(i)}, {"spread", comparison.spread(i)}, {"verdict", comparison.verdict(i)}};
    if (format.sparse && !format.codes) {
      json["sparse_microseconds"] = result.timing.seconds * 1e6;
      json.update(against_dense);
    }
    Json& own = json["formats"][std::string(format.name)];
    own = {{"bytes", result.bytes}, {"passed", result.verdict.passed()}, {"microseconds", result.timing.seconds * 1e6}};
    own.update(against_dense);
    if (result.kernel.empty()) continue;
    own["kernel"] = result.kernel;
    if (!format.codes) json[format.sparse ? "sparse_kernel" : "dense_kernel"] = result.kernel;
  }
  json["fastest"] = winner_of(comparison.leaders(true));
  json["fastest_dense"] = winner_of(comparison.leaders(false));
}

Table::Cells describe_layer(std::span<const LayerFormat> formats, const LayerResults& row, Report& report) {
  const LayerGroup& group = row.group;
  const Comparison comparison{formats, row.results};
  Json json = {{"out", group.out},
               {"in", group.in},
               {"dtype", name(group.dtype)},
               {"count", group.count},
               {"weight", group.example->name},
               {"pruned_for_timing", group.needs_pruning},
               {"tokens", row.tokens},
               {"passed", comparison.passed()}};
  add_comparison(comparison, json);
  report.json["layers"].push_back(json);
  for (std::size_t i = 0; i < formats.size() && report.failure.empty(); ++i) {
    if (row.results[i].verdict.passed()) continue;
    report.failure = concat(formats[i].name, " product of ", checkpoint::quote(group.example->name), " at ",
                            count_text(row.tokens, "token"), ": ", row.results[i].verdict.failure);
  }
  return {concat(group.out, 'x', group.in),
          concat(name(group.dtype)),
          concat(group.count),
          concat(row.tokens),
          microseconds_text(row.results[0].timing),
          comparison.passed() ? "passed" : "FAILED",
          winner_text(comparison.leaders(true))};
}

/// A row for each format, with its size and its time at each count of tokens.
std::string table_of_formats(std::span<const Comparison> totals, std::span<const std::int64_t> tokens) {
  std::vector<Table::Column> columns{{"format", Table::Align::left}, {"size"}, {"of dense"}};
  for (const std::int64_t count : tokens) {
    columns.insert(columns.end(), {{count_text(count, "token") + ": µs"}, {"speedup"}, {"spread"}});
  }
  const auto& [formats, sizes] = totals.front();
  std::vector<Table::Cells> rows;
  for (std::size_t i = 0; i < formats.size(); ++i) {
    const double share = static_cast<double>(sizes[i].bytes) / static_cast<double>(sizes[0].bytes);
    Table::Cells cells{std::string(formats[i].name), size_text(sizes[i].bytes), fixed(100 * share, 0) + "%"};
    for (const Comparison& total : totals) {
      std::string speedup = i == 0 ? "" : total.is_clear(i) ? fixed(total.speedup(i), 2) + "x" : kUnclear;
      if (!total.results[i].verdict.passed()) speedup = "FAILED";
      cells.insert(cells.end(),
                   {microseconds_text(total.results[i].timing), speedup, fixed(100 * total.spread(i), 0) + "%"});
    }
    rows.push_back(cells);
  }
  return Table(columns).render(rows);
}

}  // namespace

void report_timings(std::span<const LayerFormat> formats, std::span<const std::int64_t> tokens,
                    std::span<const LayerResults> rows, Report& report) {
  constexpr auto kLeft = Table::Align::left;
  std::vector<Table::Cells> layers;
  for (const LayerResults& row : rows) layers.push_back(describe_layer(formats, row, report));
  std::size_t count = 0;
  for (const LayerResults& row : rows) count += row.tokens == tokens.front() ? row.group.count : 0;

  std::vector<Comparison> totals;
  std::vector<Table::Cells> winners;
  for (const std::int64_t rows_of_input : tokens) {
    const Comparison& total = totals.emplace_back(total_of(formats, rows, rows_of_input));
    Json json = {{"count", count}, {"tokens", rows_of_input}};
    add_comparison(total, json);
    report.json["totals"].push_back(json);
    winners.push_back({concat(rows_of_input), winner_text(total.leaders(true)), winner_text(total.leaders(false))});
  }
  report.json["passed"] = report.failure.empty();

  const Table of_layers(
      {{"out x in"}, {"type"}, {"layers"}, {"tokens"}, {"dense µs"}, {"check", kLeft}, {"fastest", kLeft}});
  const Table of_winners({{"tokens"}, {"fastest", kLeft}, {"fastest without 2:4", kLeft}});
  const std::string tables =
      concat(of_layers.render(layers), "\nAll ", count_text(count, "linear layer"), ", once each:\n\n",
             table_of_formats(totals, tokens), "\n", of_winners.render(winners));
  report.text +=
      tables + "\nAttention and the rest of the model are not timed, and no format's accuracy is measured.\n";
  if (tables.find(kUnclear) != std::string::npos) {
    report.text += concat('"', kUnclear,
                          "\" means that the times differ by less than their spread; a quieter machine may tell.\n");
  }
}

}  // namespace halftile::cli
