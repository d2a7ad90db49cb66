#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "checkpoint/tensor.hpp"
#include "conversion.hpp"
#include "progress.hpp"
#include "selection.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using checkpoint::Role;
using detail::concat;

enum Action : std::uint8_t { kPack, kPrune, kAlreadyPacked, kLeaveDense, kCarry };

struct Wording {
  const char* key;
  const char* title;
};

constexpr std::array<Wording, 5> kWordings{{{"packed", "Packed without a change, as they were 2:4"},
                                            {"pruned", "Pruned by magnitude and packed"},
                                            {"already_packed", "Packed already"},
                                            {"left_dense", "Left dense, as they are not 2:4 (see --prune)"},
                                            {"carried", "Carried over"}}};

/// Decided before anything is written, as a file's header comes before its tensors.
struct Plan {
  std::vector<Action> actions;
  std::vector<TensorInfo> tensors;
};

class Compress : public Command {
  void declare(Arguments& arguments) override {
    conversion_.declare(arguments);
    arguments.flag("--prune", prune_, "Keep the two largest of every four weights; this costs accuracy");
    arguments.dtype(dtype_, "Convert all float tensors; a GPU needs f16 or bf16");
    selection_.declare(arguments);
    arguments.flag("--dry-run", dry_run_, "Say what would be done, and write nothing");
    arguments.explain(
        "Packs the linear weights that are 2:4 in the sparse-24-bitmask form, and carries everything else over.\n"
        "A folder's weights become model.halftile, which only halftile loads; `decompress` is the way back.\n"
        "The config's model_type says which weights are linear; embeddings and heads are left alone.\n"
        "A PATTERN is a shell glob for a tensor's or a module's whole name. Each option may be repeated.\n\n"
        "Example: halftile compress model model-24 --prune --dtype f16 --exclude '*.layers.0.*'");
  }

  [[nodiscard]] Action choose(const Reader& input, const TensorInfo& tensor, Role role) const {
    if (tensor.sparse) return kAlreadyPacked;
    if (role == Role::other) return kCarry;
    if (input.holds_two_of_four(tensor, role == Role::transposed_linear)) return kPack;
    return prune_ ? kPrune : kLeaveDense;
  }

  [[nodiscard]] Plan make_plan(const Reader& input) const {
    const std::vector<Role> roles = selection_.roles(input);
    Progress progress("Reading", roles.size());
    Plan plan;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      TensorInfo tensor = input.tensors()[i];
      const Action action = choose(input, tensor, roles[i]);
      if (action == kPack || action == kPrune) {
        tensor = checkpoint::sparse_info(tensor, roles[i] == Role::transposed_linear);
      }
      // Scalars keep their type: they are constants, such as the -1e9 of an attention mask.
      if (dtype_ && checkpoint::float_type(tensor.dtype) && !tensor.shape.empty()) {
        tensor.dtype = checkpoint::spelling_of(*dtype_);
      }
      plan.actions.push_back(action);
      plan.tensors.push_back(tensor);
      progress.advance(1);
    }
    if (std::ranges::none_of(plan.tensors, &TensorInfo::sparse)) {
      const auto first = std::ranges::find(plan.actions, kLeaveDense) - plan.actions.begin();
      refuse_unpruned(input, plan.tensors.at(first).name, roles.at(first));
    }
    return plan;
  }

  static void refuse_unpruned(const Reader& input, const std::string& example, Role role) {
    try {
      checkpoint::to_sparse(input.read(example), role == Role::transposed_linear);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::value) throw;
      checkpoint::refuse(input.path(), "nothing to pack; add --prune to prune by magnitude. For one, ", error.what());
    }
  }

  static Tensor change(Tensor tensor, Action action, const TensorInfo& planned) {
    if (action == kPrune) checkpoint::prune_in_place(tensor, planned.transposed);
    if (planned.sparse) tensor = checkpoint::to_sparse(std::move(tensor), planned.transposed);
    const std::optional<DType> dtype = checkpoint::float_type(planned.dtype);
    return dtype ? checkpoint::convert(std::move(tensor), *dtype) : std::move(tensor);
  }

  void describe(const Reader& input, const Plan& plan, Report& report) const {
    std::array<std::vector<std::string>, kWordings.size()> names;
    std::vector<std::string> converted;
    for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
      names[plan.actions[i]].push_back(plan.tensors[i].name);
      if (plan.tensors[i].dtype != input.tensors()[i].dtype) converted.push_back(plan.tensors[i].name);
    }
    for (std::size_t action = 0; action < names.size(); ++action) {
      report.json[kWordings[action].key] = names[action];
      if (names[action].empty()) continue;
      report.text += concat(kWordings[action].title, ": ", count_text(names[action].size(), "tensor"),
                            action == kLeaveDense ? " (" + list_text(names[action]) + ")" : "", ".\n");
    }
    report.json["converted"] = converted;
    if (dtype_)
      report.text += concat("Converted to ", name(*dtype_), ": ", count_text(converted.size(), "tensor"), ".\n");
    conversion_.describe(input, plan.tensors, !dry_run_, report);
    if (!names[kPrune].empty()) report.text += "Pruning changes a model's answers: evaluate it, and fine-tune it.\n";
  }

  void run(Report& report) override {
    const Reader input = conversion_.open();
    const Plan plan = make_plan(input);
    if (!dry_run_) {
      conversion_.write(input, plan.tensors, dtype_, [&](std::size_t i, Tensor tensor) {
        return change(std::move(tensor), plan.actions[i], plan.tensors[i]);
      });
    }
    describe(input, plan, report);
  }

  Conversion conversion_{true};
  Selection selection_;
  bool prune_ = false;
  bool dry_run_ = false;
  std::optional<DType> dtype_;
};

}  // namespace

std::unique_ptr<Command> make_compress() { return std::make_unique<Compress>(); }

}  // namespace halftile::cli
