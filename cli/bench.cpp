#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include "checkpoint/tensor.hpp"
#include "input.hpp"
#include "measure/random.hpp"
#include "measure/reference.hpp"
#include "measure/table.hpp"
#include "product.hpp"
#include "progress.hpp"
#include "selection.hpp"
#include "target.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using checkpoint::Role;
using detail::concat;
using measure::fixed;
using measure::Matrix;
using measure::Table;

constexpr measure::Effort kEffort{0.1};
constexpr const char* kUnclear = "unclear";
constexpr std::array kForms{"dense", "sparse"};

/// The model's layers of one shape and type. One of them is timed.
struct LayerGroup {
  std::int64_t out = 0;
  std::int64_t in = 0;
  DType dtype = DType::f32;
  std::size_t count = 0;
  const TensorInfo* example = nullptr;
  bool transposed = false;
  bool needs_pruning = true;
};

struct Result {
  std::string kernel;
  measure::Verdict verdict;
  measure::Timing timing;
};

struct Row {
  LayerGroup group;
  std::int64_t tokens;
  std::array<Result, kForms.size()> results;
};

/// The example's weight as a 2:4 matrix of out x in, with its zeros.
Matrix load_weight(const Reader& input, const LayerGroup& group) {
  Tensor tensor = input.read(group.example->name);
  if (group.needs_pruning) checkpoint::prune_in_place(tensor, group.transposed);
  tensor = checkpoint::convert(checkpoint::to_sparse(std::move(tensor), group.transposed), group.dtype);
  Matrix weight(group.dtype, group.out, group.in);
  decompress(compress(tensor.sparse_view()), weight.view());
  return weight;
}

class Bench : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("CHECKPOINT", path_, "A safetensors file or a model folder, pruned or not");
    arguments.counts("--tokens", tokens_, "Rows of the layers' input (default: 1,16,512)");
    arguments.dtype(dtype_, "The type to multiply in (default: the weights' own); a GPU needs f16 or bf16");
    target_.declare(arguments);
    selection_.declare(arguments);
    arguments.explain(
        "Does 2:4 pay for this model on this machine? For each shape of linear layer and each token count, checks and\n"
        "times halftile's dense and sparse product on one of the model's own weights, read from memory and not from\n"
        "a cache. A weight that is not 2:4 is pruned for the timing; the checkpoint is never changed.\n\n"
        "Example: halftile bench model-24 --tokens 1,64 --dtype bf16");
  }

  [[nodiscard]] std::vector<LayerGroup> find_groups(const Reader& input, Device device) const {
    const std::vector<Role> roles = selection_.roles(input);
    std::map<std::tuple<std::int64_t, std::int64_t, DType>, LayerGroup> by_shape;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      const TensorInfo& tensor = input.tensors()[i];
      const std::optional<DType> stored = checkpoint::float_type(tensor.dtype);
      if (roles[i] == Role::other || !stored || std::ranges::count(tensor.shape, 0) != 0) continue;
      const bool transposed = roles[i] == Role::transposed_linear;
      const checkpoint::Shape shape = checkpoint::sparse_info(tensor, transposed).shape;
      const DType dtype = dtype_.value_or(*stored);
      check_dtype(dtype, device);
      LayerGroup& group = by_shape[{shape[0], shape[1], dtype}];
      ++group.count;
      if (!group.needs_pruning) continue;  // A weight that is 2:4 as it stands is the best example.
      const bool needs_pruning = !tensor.sparse && !input.holds_two_of_four(tensor, transposed);
      if (group.example == nullptr || !needs_pruning) {
        group = {shape[0], shape[1], dtype, group.count, &tensor, transposed, needs_pruning};
      }
    }
    if (by_shape.empty()) checkpoint::refuse(input.path(), "every chosen weight is empty");
    std::vector<LayerGroup> groups;
    groups.reserve(by_shape.size());
    for (const auto& [shape, group] : by_shape) groups.push_back(group);
    return groups;
  }

  [[nodiscard]] Row time_layer(const LayerGroup& group, const Matrix& weight, std::span<const measure::Rotation> forms,
                               std::int64_t tokens, Device device) const {
    const Matrix x = measure::random_normal(group.dtype, tokens, group.in, 1);
    const measure::Reference reference(x.view(), weight.view().transposed());
    const Matrix input = x.to(device);
    Matrix y(group.dtype, tokens, group.out, device);
    const auto prepare = [&](const measure::Rotation& weights) {
      return Product(Operation::linear, weights, input.view(), y.view(), {}, target_.context());
    };
    const std::array products{prepare(forms[0]), prepare(forms[1])};
    const std::vector<measure::Timing> timings =
        measure::time_interleaved(device, std::array{products[0].contender(), products[1].contender()}, kEffort);
    Row row{group, tokens, {}};
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      y.poison();
      products[form].run_and_wait();
      row.results[form] = {products[form].kernel(), reference.check(y.to({}).view()), timings[form]};
    }
    return row;
  }

  [[nodiscard]] std::vector<Row> time_all(const Reader& input, Device device) const {
    const std::vector<LayerGroup> groups = find_groups(input, device);
    Progress progress("Timing", groups.size() * tokens_.size());
    std::vector<Row> rows;
    for (const LayerGroup& group : groups) {
      const Matrix weight = load_weight(input, group);
      const std::array forms{rotate(weight, false, device), rotate(weight, true, device)};
      for (const std::int64_t tokens : tokens_) {
        rows.push_back(time_layer(group, weight, forms, tokens, device));
        progress.advance(1);
      }
    }
    return rows;
  }

  /// Puts both times, their ratio, their spread and the verdict into the JSON, and returns the first four as cells.
  static Table::Cells compare(measure::Timing dense, measure::Timing sparse, Json& json) {
    const double speedup = dense.seconds / sparse.seconds;
    const double spread = std::max(dense.spread, sparse.spread);
    const bool clear = measure::differ_clearly(dense, sparse);
    json.update({{"dense_microseconds", dense.seconds * 1e6},
                 {"sparse_microseconds", sparse.seconds * 1e6},
                 {"speedup", speedup},
                 {"spread", spread},
                 {"verdict", clear ? Json(speedup > 1 ? "faster" : "slower") : Json()}});
    return {fixed(dense.seconds * 1e6, 1), fixed(sparse.seconds * 1e6, 1), clear ? fixed(speedup, 2) + "x" : kUnclear,
            fixed(100 * spread, 0) + "%"};
  }

  static Table::Cells describe_row(const Row& row, Report& report) {
    const auto& [group, tokens, results] = row;
    const auto& [dense, sparse] = results;
    const bool passed = dense.verdict.passed() && sparse.verdict.passed();
    Json json = {{"out", group.out},
                 {"in", group.in},
                 {"dtype", name(group.dtype)},
                 {"count", group.count},
                 {"weight", group.example->name},
                 {"pruned_for_timing", group.needs_pruning},
                 {"tokens", tokens},
                 {"passed", passed}};
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      json[concat(kForms[form], "_kernel")] = results[form].kernel;
      if (results[form].verdict.passed() || !report.failure.empty()) continue;
      report.failure = concat(kForms[form], " product of ", checkpoint::quote(group.example->name), " at ",
                              count_text(tokens, "token"), ": ", results[form].verdict.failure);
    }
    const Table::Cells times = compare(dense.timing, sparse.timing, json);
    report.json["layers"].push_back(json);
    return {concat(group.out, 'x', group.in),
            concat(name(group.dtype)),
            concat(group.count),
            concat(tokens),
            times[0],
            times[1],
            times[2],
            times[3],
            passed ? "passed" : "FAILED"};
  }

  static Table::Cells describe_total(std::span<const Row> rows, std::int64_t tokens, Report& report) {
    std::size_t count = 0;
    measure::Timing dense;
    measure::Timing sparse;
    for (const Row& row : rows) {
      if (row.tokens != tokens) continue;
      count += row.group.count;
      dense = measure::add_calls(dense, row.results[0].timing, row.group.count);
      sparse = measure::add_calls(sparse, row.results[1].timing, row.group.count);
    }
    Json json = {{"count", count}, {"tokens", tokens}};
    const Table::Cells times = compare(dense, sparse, json);
    report.json["totals"].push_back(json);
    return {"all", "", concat(count), concat(tokens), times[0], times[1], times[2], times[3]};
  }

  void run(Report& report) override {
    std::ranges::sort(tokens_);
    tokens_.erase(std::unique(tokens_.begin(), tokens_.end()), tokens_.end());
    const Device device = target_.device();
    const Reader input = open_model(path_);
    refuse_adapter(input);
    const std::vector<Row> rows = time_all(input, device);

    report.json = {{"path", path_}, {"device", name(device)}, {"hardware", describe(device)}};
    std::vector<Table::Cells> cells;
    cells.reserve(rows.size() + 1 + tokens_.size());
    for (const Row& row : rows) cells.push_back(describe_row(row, report));
    cells.emplace_back();
    for (const std::int64_t tokens : tokens_) cells.push_back(describe_total(rows, tokens, report));
    report.json["passed"] = report.failure.empty();
    const Table table({{"out x in"},
                       {"type"},
                       {"layers"},
                       {"tokens"},
                       {"dense µs"},
                       {"2:4 µs"},
                       {"speedup"},
                       {"spread"},
                       {"check", Table::Align::left}});
    report.text =
        device_text(device) + "\n\n" + table.render(cells) +
        "\n\"all\" adds up the linear layers, once each. Attention and the rest of the model are not timed.\n";
    if (std::ranges::any_of(cells, [](const Table::Cells& row) { return std::ranges::count(row, kUnclear) != 0; })) {
      report.text += concat('"', kUnclear,
                            "\" means that the times differ by less than their spread; a quieter machine may tell.\n");
    }
    report_masks(input, report);
    if (std::ranges::any_of(rows, [](const Row& row) { return row.group.needs_pruning; })) {
      report.text += "Weights that are not 2:4 were pruned for this timing only.\n";
    }
  }

  std::string path_;
  std::vector<std::int64_t> tokens_{1, 16, 512};
  std::optional<DType> dtype_;
  Target target_;
  Selection selection_;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace halftile::cli
