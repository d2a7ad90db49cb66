#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "measure/timing.hpp"
#include "shapes.hpp"

namespace halftile::bench {

/// What one implementation did on one shape.
struct Entry {
  /// The same on every row, such as "halftile" or "oneDNN".
  std::string name;
  /// The kernel or algorithm that ran, or why there is no timing.
  std::string note{};
  /// Absent if it refused the shape or failed.
  std::optional<measure::Timing> timing{};
  std::optional<double> eager_seconds{};
  /// A wrong result, or an error in halftile.
  bool failed = false;
};

/// There must be an entry. One without a timing is the slowest.
const Entry& fastest(const std::vector<Entry>& entries);

struct Row {
  /// Rows of one family and type are summed up together.
  std::string family;
  /// Such as "bf16".
  std::string dtype;
  Shape shape;
  /// halftile with its defaults first, then any forced kernels.
  std::vector<Entry> ours{};
  /// The table's speed-up is over the first; the summary has all of them.
  std::vector<Entry> peers{};
  /// The roofline: the longer of a bare read of the bytes and the bare issue time.
  std::optional<double> roofline_seconds{};
  /// Splits a family's summary, such as by "1-64 tokens".
  std::string group{};
};

/// Prints each row as it comes, and keeps a JSON file up to date, so that a run that is cut short loses nothing.
class Report {
 public:
  /// `setup` names what else the figures depend on, such as the peers' versions. An empty path writes no JSON.
  Report(Device device, std::string setup, measure::Effort effort, std::filesystem::path json_path);

  void add(Row row);

  /// Prints the geometric mean and the worst of the speed-ups. Returns the exit status: 1 if any entry failed.
  [[nodiscard]] int finish() const;

 private:
  void write_json() const;

  Device device_;
  std::string setup_;
  measure::Effort effort_;
  std::filesystem::path json_path_;
  std::vector<Row> rows_;
};

}  // namespace halftile::bench
