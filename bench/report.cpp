#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <limits>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "measure/table.hpp"

namespace halftile::bench {
namespace {

using Json = nlohmann::ordered_json;
using measure::fixed;
using measure::Table;

constexpr auto kLeft = Table::Align::left;
constexpr auto kRight = Table::Align::right;

std::string text_of(Shape shape) { return detail::concat(shape.m, "x", shape.n, "x", shape.k); }

std::string microseconds(std::optional<double> seconds) { return seconds ? fixed(*seconds * 1e6, 1) : ""; }

Table row_table() {
  return Table({{"family", kLeft, 19},
                {"type", kLeft},
                {"M x N x K", kLeft, 17},
                {"µs", kRight, 7},
                {"±%", kRight, 4},
                {"peer µs", kRight, 7},
                {"±%", kRight, 4},
                {"speed-up"},
                {"roofline µs"},
                {"eager µs", kRight, 11},
                {"kernel", kLeft}});
}

std::string time_cell(const Entry& entry) {
  if (entry.timing) return microseconds(entry.timing->seconds);
  return entry.failed ? "FAILED" : "n/a";
}

std::string spread_cell(const Entry& entry) { return entry.timing ? fixed(50 * entry.timing->spread, 1) : ""; }

std::optional<double> speedup(const Entry& ours, const Entry& peer) {
  if (!ours.timing || !peer.timing) return {};
  return peer.timing->seconds / ours.timing->seconds;
}

Table::Cells cells_of(const Row& row, const Entry& ours, const Entry& peer) {
  const std::optional<double> ratio = speedup(ours, peer);
  const std::string peer_eager = peer.eager_seconds ? "/" + microseconds(peer.eager_seconds) : "";
  return {row.family,
          row.dtype,
          text_of(row.shape),
          time_cell(ours),
          spread_cell(ours),
          time_cell(peer),
          spread_cell(peer),
          ratio ? fixed(*ratio, 3) : "",
          microseconds(row.roofline_seconds),
          microseconds(ours.eager_seconds) + peer_eager,
          ours.note};
}

void print(const Row& row) {
  const Entry peer = row.peers.empty() ? Entry{} : row.peers.front();
  for (const Entry& ours : row.ours) {
    Table::Cells cells = cells_of(row, ours, peer);
    if (&ours != &row.ours.front()) {
      std::fill_n(cells.begin(), 2, "");
      cells[2] = ours.name;
    } else {
      for (const Entry& other : row.peers) {
        if (&other == &row.peers.front() && other.timing) continue;
        cells.back() += "; " + other.name + " " + time_cell(other) + (other.timing ? "" : ": " + other.note);
      }
    }
    std::cout << row_table().line(cells) << std::flush;
  }
}

/// The speed-ups of one of our kernels over one peer, on the rows of one family.
struct Summary {
  int rows = 0;
  double log_sum = 0;
  double worst = std::numeric_limits<double>::infinity();
  Shape worst_shape{};

  void add(double ratio, Shape shape) {
    ++rows;
    log_sum += std::log(ratio);
    if (ratio < worst) std::tie(worst, worst_shape) = std::pair(ratio, shape);
  }
  [[nodiscard]] double mean() const { return std::exp(log_sum / rows); }
};

/// Keyed by family, group, type, our kernel and the peer.
std::map<std::array<std::string, 5>, Summary> summarise(const std::vector<Row>& rows) {
  std::map<std::array<std::string, 5>, Summary> summaries;
  for (const Row& row : rows) {
    const auto add = [&](const Entry& ours, const Entry& peer, const std::string& peer_name) {
      if (const std::optional<double> ratio = speedup(ours, peer)) {
        summaries[{row.family, row.group, row.dtype, ours.name, peer_name}].add(*ratio, row.shape);
      }
    };
    for (const Entry& ours : row.ours) {
      for (const Entry& peer : row.peers) add(ours, peer, peer.name);
    }
    if (row.ours.size() > 1) add(row.ours.front(), fastest(row.ours), "our best kernel");
  }
  return summaries;
}

Json json_of(const std::vector<Entry>& entries) {
  Json list = Json::array();
  for (const Entry& entry : entries) {
    Json& item = list.emplace_back(Json{{"name", entry.name}, {"note", entry.note}, {"failed", entry.failed}});
    if (entry.timing) item.update({{"microseconds", entry.timing->seconds * 1e6}, {"spread", entry.timing->spread}});
    if (entry.eager_seconds) item["eager_microseconds"] = *entry.eager_seconds * 1e6;
  }
  return list;
}

Json json_of(const Row& row) {
  Json item{{"family", row.family}, {"group", row.group}, {"dtype", row.dtype},        {"m", row.shape.m},
            {"n", row.shape.n},     {"k", row.shape.k},   {"ours", json_of(row.ours)}, {"peers", json_of(row.peers)}};
  if (row.roofline_seconds) item["floor_microseconds"] = *row.roofline_seconds * 1e6;
  return item;
}

}  // namespace

const Entry& fastest(const std::vector<Entry>& entries) {
  const auto faster = [](const Entry& a, const Entry& b) {
    return a.timing && (!b.timing || a.timing->seconds < b.timing->seconds);
  };
  return *std::min_element(entries.begin(), entries.end(), faster);
}

Report::Report(Device device, std::string setup, measure::Effort effort, std::filesystem::path json_path)
    : device_(device), setup_(std::move(setup)), effort_(effort), json_path_(std::move(json_path)) {
  write_json();
  std::cout << describe(device_) << "; " << setup_ << "\nMedians of " << effort_.rounds << " rounds, "
            << effort_.seconds << " s in all for each implementation. A layer is outputs x tokens x inputs.\n\n"
            << row_table().header() << std::flush;
}

void Report::add(Row row) {
  print(row);
  rows_.push_back(std::move(row));
  write_json();
}

int Report::finish() const {
  std::vector<Table::Cells> lines;
  for (const auto& [key, summary] : summarise(rows_)) {
    Table::Cells& cells = lines.emplace_back(key.begin(), key.end());
    cells.insert(cells.end(), {std::to_string(summary.rows), fixed(summary.mean(), 3), fixed(summary.worst, 3),
                               text_of(summary.worst_shape)});
  }
  const Table table({{"family", kLeft},
                     {"group", kLeft},
                     {"type", kLeft},
                     {"speed-up of", kLeft},
                     {"over", kLeft},
                     {"rows"},
                     {"geometric mean"},
                     {"worst"},
                     {"at", kLeft}});
  std::cout << '\n' << table.render(lines);

  std::ptrdiff_t failures = 0;
  for (const Row& row : rows_) {
    for (const auto* entries : {&row.ours, &row.peers}) {
      failures += std::count_if(entries->begin(), entries->end(), std::mem_fn(&Entry::failed));
    }
  }
  if (failures != 0) std::cout << '\n' << failures << " FAILED\n";
  return failures == 0 ? 0 : 1;
}

void Report::write_json() const {
  if (json_path_.empty()) return;
  Json report{{"device", describe(device_)}, {"setup", setup_},          {"compiler", __VERSION__},
              {"seconds", effort_.seconds},  {"rounds", effort_.rounds}, {"rows", Json::array()},
              {"summary", Json::array()}};
  for (const Row& row : rows_) report["rows"].push_back(json_of(row));
  for (const auto& [key, summary] : summarise(rows_)) {
    const auto& [family, group, dtype, ours, peer] = key;
    report["summary"].push_back({{"family", family},
                                 {"group", group},
                                 {"dtype", dtype},
                                 {"ours", ours},
                                 {"peer", peer},
                                 {"rows", summary.rows},
                                 {"geometric_mean", summary.mean()},
                                 {"worst", summary.worst}});
  }
  std::ofstream file(json_path_);
  file << report.dump(1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  if (!file) detail::fail(Error::Kind::io, "cannot write ", json_path_.string());
}

}  // namespace halftile::bench
