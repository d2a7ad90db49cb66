#include "layout.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "measure/table.hpp"
#include "parser.hpp"

namespace halftile::cli {

using detail::concat;
using kernel::LaneField;
using kernel::LaneMap;

std::string OperandTable::col_title(int col) const {
  return span == 1 ? concat(col) : concat(col, '-', col + span - 1);
}

std::string OperandTable::place(LaneField field) const {
  if (bits < 8) return concat('b', field.bit, '-', field.bit + bits - 1);
  if (bits == 8) return concat('v', field.word, ".b", field.bit / 8);
  return concat('v', field.word, bits == 32 ? "" : field.bit == 0 ? ".lo" : ".hi");
}

std::string OperandTable::title() const { return concat(name, '[', row_axis, "][", col_axis, "], ", rows, 'x', cols); }

std::vector<OperandTable> operand_tables(const LaneMap& map) {
  const bool sparse = map.index != nullptr;
  std::vector<OperandTable> tables{
      {"A", "m", "k", map.m, map.k, sparse ? 4 : 1, sparse ? 2 * map.bits : map.bits, map.a},
      {"B", "k", "n", map.k, map.n, 1, map.bits, map.b},
      {"D", "m", "n", map.m, map.n, 1, 32, map.d}};
  if (sparse) tables.push_back({"index", "m", "k", map.m, map.k, 4, 4, map.index});
  return tables;
}

namespace {

/// Each instruction, and then its twin.
std::vector<std::string> instruction_names() {
  std::vector<std::string> names;
  for (const LaneMap* map : kernel::kLaneMaps) {
    names.emplace_back(map->name);
    names.emplace_back(map->twin);
  }
  return names;
}

/// In panels of eight cells, to fit a terminal.
std::string table_text(const OperandTable& table) {
  const int panel = 8 * table.span;
  std::string text = "\n" + table.title() + "\n";
  for (int first = 0; first < table.cols; first += panel) {
    std::vector<measure::Table::Column> columns{{concat(table.row_axis, '\\', table.col_axis)}};
    std::vector<measure::Table::Cells> rows(table.rows);
    for (int row = 0; row < table.rows; ++row) rows[row].push_back(concat(row));
    for (int col = first; col < std::min(first + panel, table.cols); col += table.span) {
      columns.push_back({table.col_title(col)});
      for (int row = 0; row < table.rows; ++row) {
        const LaneField field = table.locate(row, col);
        rows[row].push_back(concat(field.lane, ':', table.place(field)));
      }
    }
    text += (first == 0 ? "" : "\n") + measure::Table(columns).render(rows);
  }
  return text;
}

Json table_json(const OperandTable& table) {
  Json elements = Json::array();
  for (int row = 0; row < table.rows; ++row) {
    for (int col = 0; col < table.cols; ++col) {
      const LaneField field = table.locate(row, col);
      elements.push_back({{"row", row},
                          {"col", col},
                          {"lane", field.lane},
                          {"register", field.word},
                          {"bit", field.bit},
                          {"bits", table.bits}});
    }
  }
  return elements;
}

class Layout : public Command {
  void declare(Arguments& arguments) override {
    arguments.choice("INSTRUCTION", instruction_, instruction_names(), "A matrix instruction; none lists them");
    arguments.option("--svg", "FILE", svg_, "Draw the layout in this file too");
    arguments.explain("Example: halftile layout v_smfmac_f32_16x16x32_f16 --svg smfmac.svg");
  }

  void run(Report& report) override {
    const std::vector<std::string> names = instruction_names();
    if (instruction_.empty()) {
      if (!svg_.empty()) detail::fail(Error::Kind::value, "--svg needs an instruction; `halftile layout` lists them");
      report.json["instructions"] = names;
      for (const std::string& name : names) report.text += name + '\n';
      return;
    }
    const LaneMap& map = *kernel::kLaneMaps[(std::find(names.begin(), names.end(), instruction_) - names.begin()) / 2];
    report.json = {{"instruction", instruction_}, {"lanes", map.lanes}, {"m", map.m}, {"n", map.n}, {"k", map.k}};
    report.text = concat(instruction_, ": D += A·B on ", map.lanes, " lanes. Each cell is lane:register.\n");
    if (map.index != nullptr) {
      report.text += concat("A group of four keeps positions p < q. Their values share ", map.bits == 8 ? "half " : "",
                            "a register of A, the first in its low\n", map.bits == 8 ? "byte" : "half",
                            ", and the bits shown of the index hold p | q << 2.\n");
    }
    for (const OperandTable& table : operand_tables(map)) {
      report.json["operands"][table.name] = table_json(table);
      report.text += table_text(table);
    }
    if (svg_.empty()) return;
    std::ofstream file(svg_);
    if (!(file << draw_layout(instruction_, map)).flush()) {
      detail::fail(Error::Kind::io, "cannot write ", svg_, ": ", std::strerror(errno));
    }
  }

  std::string instruction_;
  std::string svg_;
};

}  // namespace

std::unique_ptr<Command> make_layout() { return std::make_unique<Layout>(); }

}  // namespace halftile::cli
