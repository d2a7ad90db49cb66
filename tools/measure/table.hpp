#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace halftile::measure {

/// Aligned columns of text. Every line ends with a newline.
class Table {
 public:
  using Cells = std::vector<std::string>;
  enum class Align : std::uint8_t { left, right };

  struct Column {
    std::string title;
    Align align = Align::right;
    std::size_t min_width = 0;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  /// The header and the rows, with each column as wide as its widest cell.
  [[nodiscard]] std::string render(const std::vector<Cells>& rows) const;

  /// For rows that are printed as they come: a cell wider than its column pushes the rest along.
  [[nodiscard]] std::string header() const;
  [[nodiscard]] std::string line(const Cells& cells) const;

 private:
  std::vector<Column> columns_;
};

/// A number with this many decimals.
std::string fixed(double value, int decimals);

}  // namespace halftile::measure
