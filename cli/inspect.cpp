#include <map>

#include <nlohmann/json.hpp>

#include "checkpoint/models.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/reader.hpp"
#include "checkpoint/tensor.hpp"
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

Finding examine(const Reader& input, const TensorInfo& tensor) {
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

class Inspect : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("CHECKPOINT", path_, "A safetensors file or a model folder");
    arguments.explain(
        "A tensor's form is packed (sparse-24-bitmask), 2:4 (dense with zeros, ready for `compress`) or dense.\n"
        "Roles come from the model_type in the folder's config.json.");
  }

  void run(Report& report) override {
    const Reader input(path_);
    Json tensors = Json::array();
    std::vector<Table::Cells> rows;
    std::map<std::string, std::size_t> forms;
    std::size_t prunable = 0;
    std::uint64_t total_bytes = 0;
    Progress progress("Reading", input.tensors().size());
    for (const TensorInfo& tensor : input.tensors()) {
      const auto [form, linear, transposed] = examine(input, tensor);
      const std::uint64_t bytes = checkpoint::stored_bytes(tensor);
      const checkpoint::Shape shape = checkpoint::dense_info(tensor).shape;
      tensors.push_back({{"name", tensor.name},
                         {"dtype", tensor.dtype},
                         {"shape", shape},
                         {"bytes", bytes},
                         {"form", form},
                         {"linear", linear},
                         {"transposed", transposed}});
      rows.push_back(
          {checkpoint::printable(tensor.name), tensor.dtype, shape_text(shape), size_text(bytes), form,
           concat(linear ? "linear" : "", linear && transposed ? ", " : "", transposed ? "transposed" : "")});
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
    constexpr auto kLeft = Table::Align::left;
    report.text =
        Table({{"tensor", kLeft}, {"type", kLeft}, {"shape"}, {"size"}, {"form", kLeft}, {"role", kLeft}}).render(rows);
    report.text += concat('\n', count_text(rows.size(), "tensor"), ", ", size_text(total_bytes), " in ",
                          count_text(input.shards().size(), "file"), ": ", forms["packed"], " packed, ", forms["2:4"],
                          " 2:4 but not packed, ", forms["dense"], " dense.\n");
    report.text += known ? concat("Model type ", type, ": ", count_text(prunable, "linear weight"), " not 2:4.\n")
                         : "No known model type, so `compress` needs --include to find the linear weights.\n";
  }

  std::string path_;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace halftile::cli
