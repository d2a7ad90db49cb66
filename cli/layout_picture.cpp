// A lane map as SVG, laid out as a product is: A to the left of D, and B above it. The index goes above A.
#include <algorithm>
#include <sstream>

#include "core/fail.hpp"
#include "layout.hpp"

namespace halftile::cli {
namespace {

constexpr int kCellWidth = 34;
constexpr int kCellHeight = 26;
constexpr int kGap = 52;  // Around a table, with room for its titles.

struct Point {
  int x;
  int y;
};

int cell_width(const OperandTable& table) { return table.span == 1 ? kCellWidth : 3 * kCellWidth / 2; }
int width(const OperandTable& table) { return table.cols / table.span * cell_width(table); }
int height(const OperandTable& table) { return table.rows * kCellHeight; }

void write(std::ostream& svg, Point at, const char* style, const std::string& text) {
  svg << "<text x='" << at.x << "' y='" << at.y << "' class='" << style << "'>" << text << "</text>";
}

/// A hue for each quarter of the wave, and alternating shades for its lanes.
const char* colour(int lane, int lanes) {
  constexpr const char* kColours[4][2] = {
      {"#a9d0f0", "#d3e7f8"}, {"#f7c88f", "#fbe3c5"}, {"#a6dbbb", "#d2eddd"}, {"#dcbbe3", "#eeddf1"}};
  return kColours[4 * lane / lanes][lane % 2];
}

void draw(std::ostream& svg, const OperandTable& table, Point corner, int lanes) {
  const int wide = cell_width(table);
  write(svg, {corner.x, corner.y - 22}, "heading", table.title());
  for (int col = 0; col < table.cols; col += table.span) {
    write(svg, {corner.x + col / table.span * wide + wide / 2, corner.y - 5}, "axis", table.col_title(col));
  }
  for (int row = 0; row < table.rows; ++row) {
    const int y = corner.y + row * kCellHeight;
    write(svg, {corner.x - 11, y + 17}, "axis", std::to_string(row));
    for (int col = 0; col < table.cols; col += table.span) {
      const int x = corner.x + col / table.span * wide;
      const kernel::LaneField field = table.locate(row, col);
      svg << "<rect x='" << x << "' y='" << y << "' width='" << wide - 1 << "' height='" << kCellHeight - 1
          << "' fill='" << colour(field.lane, lanes) << "'/>";
      write(svg, {x + wide / 2, y + 12}, "lane", std::to_string(field.lane));
      write(svg, {x + wide / 2, y + 22}, "place", table.place(field));
    }
    svg << '\n';
  }
}

}  // namespace

std::string draw_layout(const std::string& instruction, const kernel::LaneMap& map) {
  const std::vector<OperandTable> tables = operand_tables(map);
  const OperandTable& a = tables[0];
  const OperandTable& b = tables[1];
  const OperandTable& d = tables[2];
  const OperandTable* index = map.index == nullptr ? nullptr : &tables[3];
  constexpr Point kFirst{kGap - 12, kGap + 56};
  const Point second{kFirst.x + width(a) + kGap, kFirst.y + std::max(height(b), index ? height(*index) : 0) + kGap};
  const Point size{second.x + width(d) + 20, second.y + height(d) + 20};

  std::ostringstream svg;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << size.x << "' height='" << size.y << "' viewBox='0 0 "
      << size.x << ' ' << size.y << "' font-family='sans-serif'>\n"
      << "<style>.name{font-size:19px;font-weight:bold} .note{font-size:13px} .heading{font-size:14px;font-weight:bold}"
         " .axis,.lane,.place{text-anchor:middle} .axis{font-size:10px;fill:#555}"
         " .lane{font-size:11px;font-weight:bold} .place{font-size:9px}</style>\n"
      << "<rect width='100%' height='100%' fill='white'/>\n";
  write(svg, {kFirst.x, 30}, "name", instruction);
  write(svg, {kFirst.x, 52}, "note",
        detail::concat("D += A·B on ", map.lanes, " lanes. A cell shows the lane, and below it the register",
                       index ? " or the bits of the index." : "."));
  draw(svg, a, {kFirst.x, second.y}, map.lanes);
  draw(svg, b, {second.x, second.y - kGap - height(b)}, map.lanes);
  draw(svg, d, second, map.lanes);
  if (index != nullptr) draw(svg, *index, {kFirst.x, second.y - kGap - height(*index)}, map.lanes);
  svg << "</svg>\n";
  return svg.str();
}

}  // namespace halftile::cli
