#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "checkpoint/models.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/reader.hpp"
#include "checkpoint/tensor.hpp"
#include "grouping.hpp"
#include "input.hpp"
#include "measure/table.hpp"
#include "parser.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using checkpoint::Role;
using detail::concat;
using measure::Table;

struct Finding {
  std::string form;
  bool linear;
  bool transposed;
};

std::string granularity_text(Granularity granularity, const char* row) {
  if (granularity == Granularity::tensor()) return "by tensor";
  if (granularity == Granularity::row()) return concat("by ", row);
  return granularity.rows == 1 ? concat("in groups of ", granularity.cols)
                               : concat("in blocks of ", granularity.rows, "x", granularity.cols);
}

/// Such as "int8 by row; inputs int8 by token".
std::string quantization_text(const QuantizedFormat& format, const std::optional<InputQuantization>& inputs) {
  const auto describe = [](const auto& side, const char* row) {
    return concat(name(side.dtype), ' ', granularity_text(side.granularity, row),
                  side.zero_points ? " with zero points" : "");
  };
  return concat(describe(format, "row"),
                inputs ? concat("; inputs ", inputs->scale ? "static " : "", describe(*inputs, "token")) : "");
}

Json quantization_json(const TensorInfo& tensor) {
  if (!tensor.quantized) return {};
  const auto describe = [](const auto& side) {
    return Json{{"dtype", name(side.dtype)},
                {"granularity", {side.granularity.rows, side.granularity.cols}},
                {"zero_points", side.zero_points}};
  };
  Json json = describe(*tensor.quantized);
  json["inputs"] = tensor.inputs ? describe(*tensor.inputs) : Json();
  if (tensor.inputs) json["inputs"]["static"] = tensor.inputs->scale.has_value();
  return json;
}

Finding examine(const Reader& input, const TensorInfo& tensor) {
  if (tensor.quantized) {
    const bool is_pruned = checkpoint::is_two_of_four(input.read(tensor.name).quantized_view());
    return {is_pruned ? "quantised 2:4" : "quantised", true, tensor.transposed};
  }
  if (tensor.sparse) {
    static_cast<void>(input.read(tensor.name));  // Checks the bitmask.
    return {"packed", true, tensor.transposed};
  }
  if (!checkpoint::is_float_matrix(tensor)) return {"dense", false, false};
  const Role role = input.model().role_of(tensor.name);
  const bool linear = role != Role::other;
  const bool transposed = role == Role::transposed_linear;
  // A line of one or two values is 2:4 whatever it holds, which says nothing of a matrix whose role is unknown.
  const auto is_pruned = [&](bool down_columns) {
    return (linear || tensor.shape[down_columns ? 0 : 1] > 2) && input.holds_two_of_four(tensor, down_columns);
  };
  if (is_pruned(transposed)) return {"2:4", linear, transposed};
  if (!input.model().is_known() && is_pruned(true)) return {"2:4", false, true};
  return {"dense", linear, transposed};
}

/// The table of tensors. Those that differ only in the numbers of their blocks may share a row.
class Listing {
 public:
  explicit Listing(bool grouped) : grouped_(grouped) {}

  void add(const TensorInfo& tensor, const Finding& finding, std::uint64_t bytes) {
    const auto& [form, linear, transposed] = finding;
    const Table::Cells traits{
        tensor.quantized ? std::string(name(tensor.quantized->dtype)) : tensor.dtype,
        shape_text(checkpoint::dense_info(tensor).shape), form,
        concat(linear ? "linear" : "", linear && transposed ? ", " : "", transposed ? "transposed" : "")};
    const NumberedName numbered(tensor.name);
    const auto [place, is_new] =
        places_.try_emplace({grouped_ ? numbered.texts : Table::Cells{tensor.name}, traits}, rows_.size());
    if (is_new) rows_.push_back({traits});
    Row& row = rows_[place->second];
    row.names.add(numbered);
    ++row.count;
    row.bytes += bytes;
  }

  [[nodiscard]] std::size_t size() const { return rows_.size(); }

  [[nodiscard]] std::string text() const {
    std::vector<Table::Cells> cells;
    cells.reserve(rows_.size());
    for (const auto& [traits, names, count, bytes] : rows_) {
      cells.push_back({checkpoint::printable(names.text()), concat(count), traits[0], traits[1], size_text(bytes),
                       traits[2], traits[3]});
    }
    constexpr auto kLeft = Table::Align::left;
    return Table({{"tensor", kLeft}, {"count"}, {"type", kLeft}, {"shape"}, {"size"}, {"form", kLeft}, {"role", kLeft}})
        .render(cells);
  }

 private:
  struct Row {
    Table::Cells traits;  ///< Type, shape, form and role.
    NameGroup names{};
    std::size_t count = 0;
    std::uint64_t bytes = 0;
  };

  bool grouped_;
  std::vector<Row> rows_;
  std::map<std::pair<std::vector<std::string>, Table::Cells>, std::size_t> places_;
};

class Inspect : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("CHECKPOINT", path_, "A safetensors file or a model folder");
    arguments.flag("--all", all_, "Give each tensor a row, in place of one for all the numbered blocks");
    arguments.explain(
        "A tensor's form is packed (sparse-24-bitmask), 2:4 (dense with zeros, ready for `compress`), dense,\n"
        "quantised, or quantised 2:4 (which gets the sparse kernel, however it is stored).\n"
        "Roles come from the model_type in the folder's config.json.");
  }

  void run(Report& report) override {
    const Reader input = open_model(path_);
    Json tensors = Json::array();
    Listing listing(!all_);
    std::map<std::string, std::size_t> forms;
    std::map<std::string, std::size_t> schemes;
    std::size_t prunable = 0;
    std::uint64_t total_bytes = 0;
    Progress progress("Reading", input.tensors().size());
    for (const TensorInfo& tensor : input.tensors()) {
      const Finding finding = examine(input, tensor);
      const auto& [form, linear, transposed] = finding;
      const std::uint64_t bytes = input.bytes_of(tensor);
      const checkpoint::Shape shape = checkpoint::dense_info(tensor).shape;
      tensors.push_back({{"name", tensor.name},
                         {"dtype", tensor.dtype},
                         {"shape", shape},
                         {"bytes", bytes},
                         {"form", form},
                         {"linear", linear},
                         {"transposed", transposed},
                         {"quantization", quantization_json(tensor)}});
      listing.add(tensor, finding, bytes);
      if (tensor.quantized) ++schemes[quantization_text(*tensor.quantized, tensor.inputs)];
      ++forms[form];
      prunable += linear && form == "dense" ? 1 : 0;
      total_bytes += bytes;
      progress.advance(1);
    }

    const std::string type = input.model().type();
    const bool known = input.model().is_known();
    report.json = {{"path", path_},        {"model_type", type.empty() ? Json() : Json(type)},
                   {"known_model", known}, {"shards", input.shards().size()},
                   {"bytes", total_bytes}, {"tensors", tensors}};
    report.text = listing.text();
    report.text += concat('\n', count_text(tensors.size(), "tensor"), ", ", size_text(total_bytes), " in ",
                          count_text(input.shards().size(), "file"), ": ", forms["packed"], " packed, ", forms["2:4"],
                          " 2:4 but not packed, ", forms["dense"], " dense");
    if (input.is_quantized())
      report.text += concat(", ", forms["quantised"], " quantised, ", forms["quantised 2:4"], " quantised 2:4");
    report.text += ".\n";
    for (const auto& [scheme, count] : schemes) report.text += concat(count_text(count, "weight"), ": ", scheme, ".\n");
    if (!input.is_quantized())
      report.text += known ? concat("Model type ", checkpoint::printable(type), ": ",
                                    count_text(prunable, "linear weight"), " not 2:4.\n")
                           : "No known model type, so `compress` needs --include to find the linear weights.\n";
    report_masks(input, report);
    report.json["adapter"] = input.has_adapter();
    if (input.has_adapter())
      report.text += "The folder also holds a PEFT adapter, which is not listed or applied here.\n";
    if (listing.size() < tensors.size()) report.text += "Numbered blocks share a row; --all lists each tensor.\n";
  }

  std::string path_;
  bool all_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace halftile::cli
