#include "measure/table.hpp"

#include <algorithm>
#include <iomanip>

#include "core/fail.hpp"

namespace halftile::measure {
namespace {

/// The characters in UTF-8 text.
std::size_t width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string Table::render(const std::vector<Cells>& rows) const {
  Table fitted = *this;
  for (const Cells& cells : rows) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      std::size_t& width = fitted.columns_.at(i).min_width;
      width = std::max(width, width_of(cells[i]));
    }
  }
  std::string text = fitted.header();
  for (const Cells& cells : rows) text += fitted.line(cells);
  return text;
}

std::string Table::header() const {
  Cells titles;
  for (const Column& column : columns_) titles.push_back(column.title);
  return line(titles);
}

std::string Table::line(const Cells& cells) const {
  std::string text;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Column& column = columns_.at(i);
    const std::size_t used = width_of(cells[i]);
    const std::string padding(std::max({column.min_width, width_of(column.title), used}) - used, ' ');
    text += (column.align == Align::left ? cells[i] + padding : padding + cells[i]) + "  ";
  }
  text.erase(text.find_last_not_of(' ') + 1);
  return text + '\n';
}

std::string fixed(double value, int decimals) { return detail::concat(std::fixed, std::setprecision(decimals), value); }

}  // namespace halftile::measure
