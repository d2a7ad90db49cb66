#include "tuning/timings.hpp"

#include <algorithm>
#include <array>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string_view>

#include "core/fail.hpp"

namespace halftile::tuning {
namespace {

constexpr std::array<std::string_view, 2> kLoads{"burst", "sustained"};
constexpr std::array<std::string_view, 3> kWeights{"sparse", "dense", "column-major"};
constexpr std::array<std::string_view, 3> kEpilogues{"plain", "gelu", "addend"};
constexpr std::array<std::string_view, 8> kValues{"f16", "int4",      "int4-zero-points", "int8",
                                                  "fp8", "int8xint8", "fp8xfp8",          "fp8xfp8-fast"};
constexpr std::array<std::string_view, 2> kOperations{"matmul", "linear"};
static_assert(static_cast<int>(Operation::matmul) == 0 && static_cast<int>(Operation::linear) == 1);

/// Reads the fields of one line in turn.
class Fields {
 public:
  Fields(const std::string& line, std::string place) : line_(line), place_(std::move(place)) {}

  [[noreturn]] void refuse(std::string_view why) const { detail::fail(Error::Kind::value, place_, ": ", why); }

  [[nodiscard]] bool has_more() const { return !line_.eof(); }

  std::string text() {
    std::string field;
    if (!std::getline(line_, field, ',')) refuse("a field is missing");
    return field;
  }

  template <class Number>
  Number positive() {
    std::istringstream field(text());
    Number value{};
    if (!(field >> value) || !field.eof() || value <= 0)
      refuse(detail::concat("'", field.str(), "' is not a positive number"));
    return value;
  }

  template <class Enum, std::size_t kCount>
  Enum one_of(const std::array<std::string_view, kCount>& names) {
    const std::string field = text();
    const auto found = std::ranges::find(names, field);
    if (found == names.end()) refuse(detail::concat("'", field, "' is unknown"));
    return static_cast<Enum>(found - names.begin());
  }

 private:
  std::istringstream line_;
  std::string place_;
};

gpu::Chip read_chip(Fields& fields) {
  gpu::Chip chip{fields.positive<int>(), fields.positive<int>(), fields.positive<double>(),
                 fields.positive<std::int64_t>()};
  for (int& clusters : chip.max_active_clusters) clusters = fields.positive<int>();
  return chip;
}

Case read_case(Fields& fields) {
  return {fields.one_of<WeightKind>(kWeights),
          fields.one_of<Operation>(kOperations),
          fields.one_of<EpilogueKind>(kEpilogues),
          {fields.positive<int>(), fields.positive<int>(), fields.positive<int>()},
          fields.has_more() ? fields.one_of<Values>(kValues) : Values::f16};
}

}  // namespace

std::string short_name(const Candidate& candidate) {
  const std::string_view kernel = candidate.kernel->row.name;
  const gpu::Config& config = candidate.config;
  const auto option = [](char label, int value) { return value > 1 ? label + std::to_string(value) : ""; };
  return kernel[kernel.find('-') + 1] + std::to_string(config.rows) + 'x' + std::to_string(config.cols) +
         option('s', config.stages) + option('k', config.splits) + option('d', config.multicast.down) +
         option('a', config.multicast.across) + (candidate.transposed ? "T" : "");
}

std::string text_of(const Case& product) {
  const auto [m, n, k] = product.shape;
  return detail::concat(
      kWeights.at(static_cast<int>(product.weight)), ",", kOperations.at(static_cast<int>(product.operation)), ",",
      kEpilogues.at(static_cast<int>(product.epilogue)), ",", m, ",", n, ",", k,
      product.is_quantized() ? detail::concat(",", kValues.at(static_cast<int>(product.values))) : "");
}

void write_chip(std::ostream& out, const gpu::Chip& chip, const std::string& description) {
  out << "chip," << chip.processors << ',' << chip.shared_bytes_per_processor << ',' << std::setprecision(10)
      << chip.memory_bytes_per_microsecond << ',' << chip.cache_bytes;
  for (const int clusters : chip.max_active_clusters) out << ',' << clusters;
  out << ',' << description << '\n';
}

void write_comparison(std::ostream& out, const Comparison& comparison) {
  if (comparison.timings.empty()) return;
  out << "case," << kLoads.at(static_cast<int>(comparison.load)) << ',' << text_of(comparison.product) << '\n';
  for (const auto& [candidate, microseconds] : comparison.timings) {
    out << candidate << ',' << std::setprecision(4) << microseconds << '\n';
  }
  if (!out.flush()) detail::fail(Error::Kind::io, "cannot write the timings");
}

std::vector<Comparison> read_comparisons(std::istream& in, const std::string& source) {
  std::vector<Comparison> comparisons;
  std::optional<gpu::Chip> chip;
  int number = 0;
  for (std::string line; std::getline(in, line);) {
    Fields fields(line, detail::concat(source, ":", ++number));
    const std::string first = fields.text();
    if (first == "chip") {
      chip = read_chip(fields);
    } else if (first == "case") {
      if (!chip) fields.refuse("a case must follow a chip");
      const Load load = fields.one_of<Load>(kLoads);
      comparisons.push_back({*chip, read_case(fields), load, {}});
    } else {
      if (comparisons.empty()) fields.refuse("a timing must follow a case");
      comparisons.back().timings.push_back({first, fields.positive<double>()});
    }
  }
  return comparisons;
}

}  // namespace halftile::tuning
