#include "checkpoint/schemes.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "checkpoint/name_pattern.hpp"

namespace halftile::checkpoint {
namespace {

using Targets = std::vector<std::pair<std::string, Scheme>>;

constexpr const char* kEveryLayer = "Linear";

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

std::string lower_at(const Json& object, const char* key) {
  std::string text = string_at(object, key);
  for (char& character : text) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return text;
}

bool is_true(const Json& value) { return value.is_boolean() && value.get<bool>(); }
bool is_false(const Json& value) { return value.is_boolean() && !value.get<bool>(); }

std::int64_t integer_or(const Json& value, std::int64_t absent) {
  return value.is_null() ? absent : value.is_number_integer() ? value.get<std::int64_t>() : 0;
}

/// Reads one quantization_config.
class SchemeParser {
 public:
  SchemeParser(const Json& config, const fs::path& source)
      : config_(config), source_(source), method_(lower_at(config, "quant_method")) {}

  [[nodiscard]] Targets parse() const {
    if (!member(config_, "kv_cache_scheme").empty()) cannot_run("a quantised KV cache (kv_cache_scheme)");
    if (method_ == "gptq") return {{kEveryLayer, gptq()}};
    if (method_ == "awq") return {{kEveryLayer, awq()}};
    if (method_ == "fp8") return {{kEveryLayer, fp8()}};
    const bool has_bits = config_.contains("bits") || config_.contains("load_in_8bit");
    if (has_bits || !is_one_of(method_, {"", "compressed-tensors", "sparseml", "halftile"})) {
      cannot_run("a method other than compressed-tensors, gptq, awq and fp8");
    }
    Targets targets;
    for (const Json& group : member(config_, "config_groups")) {
      const Scheme scheme = compressed_tensors(group);
      if (member(group, "targets").empty()) cannot_run("a group that has no targets");
      for (const Json& target : member(group, "targets")) {
        if (!target.is_string()) cannot_run("a target that is not a name");
        targets.emplace_back(target.get<std::string>(), scheme);
      }
    }
    return targets;
  }

 private:
  [[noreturn]] void cannot_run(const std::string& what) const {
    const std::string format = string_at(config_, "format");
    refuse(source_, "the model is quantised", method_.empty() ? "" : " by " + quote(method_),
           format.empty() ? "" : " as " + quote(format), " with ", what, ", which halftile cannot run; ",
           kUseUnquantised);
  }

  [[nodiscard]] DType integer_type(std::int64_t bits, const char* what) const {
    if (bits != 4 && bits != 8) cannot_run(concat(bits, "-bit ", what));
    return bits == 4 ? DType::int4 : DType::int8;
  }

  /// -1 stands for whole rows.
  [[nodiscard]] Granularity groups_of(std::int64_t size) const {
    if (size <= 0 && size != -1) cannot_run(concat("a group_size of ", size));
    return size == -1 ? Granularity::row() : Granularity::group(size);
  }

  [[nodiscard]] Granularity blocks_of(const Json& sides) const {
    if (!sides.is_array() || sides.size() != 2 || integer_or(sides[0], 0) <= 0 || integer_or(sides[1], 0) <= 0) {
      cannot_run("blocks whose size is not two positive numbers");
    }
    return {integer_or(sides[0], 0), integer_or(sides[1], 0)};
  }

  void check_inputs(const Scheme& scheme) const {
    if (const char* why = scheme.inputs ? misfit(scheme.weights, *scheme.inputs) : nullptr) cannot_run(why);
  }

  /// The description of weights or of inputs, with compressed-tensors' defaults.
  [[nodiscard]] QuantizedFormat arguments(const Json& given, const char* what) const {
    const std::string type = lower_at(given, "type");
    const std::int64_t bits = integer_or(member(given, "num_bits"), 8);
    if (!is_one_of(type, {"", "int"}) && (type != "float" || bits != 8)) {
      cannot_run(concat(bits, "-bit ", what, " of type ", quote(type)));
    }
    QuantizedFormat format{.dtype = type == "float" ? DType::fp8 : integer_type(bits, what),
                           .zero_points = is_false(member(given, "symmetric"))};
    if (format.zero_points && format.dtype == DType::fp8) cannot_run(concat("zero points for fp8 ", what));

    const std::string strategy = lower_at(given, "strategy");
    const Json& group_size = member(given, "group_size");
    if (strategy == "tensor" || (strategy.empty() && group_size.is_null())) {
      format.granularity = Granularity::tensor();
    } else if (strategy == "group" || strategy.empty()) {
      format.granularity = groups_of(integer_or(group_size, 0));
    } else if (strategy == "block") {
      format.granularity = blocks_of(member(given, "block_structure"));
    } else if (strategy != (what == std::string_view("weights") ? "channel" : "token")) {
      cannot_run(concat("the strategy ", quote(strategy), " for ", what));
    }
    return format;
  }

  [[nodiscard]] Scheme compressed_tensors(const Json& group) const {
    const Json& weights = member(group, "weights");
    if (!weights.is_object()) cannot_run("a group that describes no weights");
    if (!member(group, "output_activations").empty()) cannot_run("quantised outputs (output_activations)");
    if (is_true(member(weights, "actorder")) || is_one_of(lower_at(weights, "actorder"), {"group", "dynamic"})) {
      cannot_run("an order of groups (actorder)");
    }
    Scheme scheme{.weights = arguments(weights, "weights")};
    const std::string format = string_at(member(group, "format").is_string() ? group : config_, "format");
    if (!is_one_of(format, {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "marlin-24",
                            "mixed-precision"})) {
      cannot_run("weights in the format " + quote(format));
    }
    if (const Json& inputs = member(group, "input_activations"); !inputs.is_null()) {
      const QuantizedFormat given = arguments(inputs, "inputs");
      scheme.inputs = {given.dtype, given.granularity, given.zero_points};
      if (!is_true(member(inputs, "dynamic"))) scheme.inputs->scale = 1;
    }
    check_inputs(scheme);
    return scheme;
  }

  [[nodiscard]] Scheme fp8() const {
    const Json& block = member(config_, "weight_block_size");
    Scheme scheme{Method::fp8, {DType::fp8, block.is_null() ? Granularity::tensor() : blocks_of(block)}};
    const std::string activations = lower_at(config_, "activation_scheme");
    if (!is_one_of(activations, {"", "dynamic", "static"})) cannot_run("the activation_scheme " + quote(activations));
    scheme.inputs = activations == "static" ? InputQuantization{DType::fp8, Granularity::tensor(), false, 1}
                                            : InputQuantization{DType::fp8, {1, scheme.weights.granularity.cols}};
    check_inputs(scheme);
    return scheme;
  }

  /// The one layout that the config's several keys for it name, of those that we read.
  [[nodiscard]] std::string layout(std::initializer_list<const char*> keys,
                                   std::initializer_list<std::string_view> known) const {
    std::string found;
    for (const char* key : keys) {
      const std::string named = lower_at(config_, key);
      if (named.empty() || named == found) continue;
      if (!is_one_of(named, known)) cannot_run(concat("the ", key, " ", quote(named)));
      if (!found.empty()) cannot_run(concat("both ", quote(found), " and ", quote(named), " as its format"));
      found = named;
    }
    return found;
  }

  /// What GPTQ and AWQ have in common. Settings for single layers (`dynamic`) are caught by the tensors' shapes.
  [[nodiscard]] Scheme grouped(Method method) const {
    if (!member(config_, "rotation").empty()) cannot_run("rotated weights (rotation)");
    if (!member(config_, "adapter").empty()) cannot_run("an adapter");
    return {method,
            {integer_type(integer_or(member(config_, "bits"), 0), "weights"),
             groups_of(integer_or(member(config_, "group_size"), 128))}};
  }

  [[nodiscard]] Scheme gptq() const {
    Scheme scheme = grouped(Method::gptq);
    scheme.weights.zero_points = !is_true(member(config_, "sym"));
    const Json& meta = member(config_, "meta");
    const bool has_static_groups = is_true(member(config_, "static_groups")) || is_true(member(meta, "static_groups"));
    if (is_true(member(config_, "desc_act")) && !has_static_groups && scheme.weights.granularity.cols != 0) {
      cannot_run("an order of groups (desc_act)");
    }
    if (is_true(member(config_, "is_marlin_format"))) cannot_run("Marlin's layout (is_marlin_format)");
    if (layout({"checkpoint_format", "format"}, {"gptq", "gptq_v2"}) == "gptq_v2") return scheme;
    const Json& writers = member(meta, "quantizer");
    const bool by_gptqmodel = std::any_of(writers.begin(), writers.end(), [](const Json& writer) {
      return writer.is_string() && writer.get<std::string>().starts_with("gptqmodel");
    });
    scheme.decrement = by_gptqmodel ? Decrement::whole_word : Decrement::each_field;
    return scheme;
  }

  [[nodiscard]] Scheme awq() const {
    Scheme scheme = grouped(Method::awq);
    scheme.weights.zero_points = true;
    if (scheme.weights.dtype != DType::int4) cannot_run("8-bit weights");
    if (lower_at(config_, "backend") == "llm-awq") cannot_run("the backend \"llm-awq\"");
    static_cast<void>(layout({"version", "checkpoint_format", "format"}, {"gemm"}));
    return scheme;
  }

  const Json& config_;
  const fs::path& source_;
  std::string method_;
};

}  // namespace

void Schemes::add(const Json& config, const fs::path& source) {
  for (const auto& [target, scheme] : SchemeParser(config, source).parse()) {
    all_alike_ &= empty() || by_target_.begin()->second == scheme;
    if (by_target_.emplace(target, scheme).first->second == scheme) continue;
    refuse(source, "the config quantises ", quote(target), " in two ways; ", kUseUnquantised);
  }
}

const Scheme& Schemes::of(const std::string& module, std::int64_t& steps_left, const fs::path& source) const {
  if (all_alike_) return by_target_.begin()->second;
  // In compressed-tensors' order: the name, the patterns as they sort, and the class, which only the name hints at.
  if (by_target_.contains(module)) return by_target_.at(module);
  constexpr std::string_view kPattern = "re:";
  for (auto target = by_target_.lower_bound(std::string(kPattern));
       target != by_target_.end() && target->first.starts_with(kPattern); ++target) {
    const std::string_view pattern = std::string_view(target->first).substr(kPattern.size());
    if (matches_start(pattern, module, steps_left)) return target->second;
  }
  const bool is_embedding = module.find("embed", module.rfind('.') + 1) != std::string::npos;
  const auto found = by_target_.find(is_embedding && by_target_.contains("Embedding") ? "Embedding" : kEveryLayer);
  if (found == by_target_.end()) refuse(source, quote(module), " is quantised, but no group of the config targets it");
  return found->second;
}

const char* misfit(const QuantizedFormat& weights, const InputQuantization& inputs) {
  if (inputs.dtype != DType::int8 && inputs.dtype != DType::fp8) return "inputs that are neither int8 nor fp8";
  if (weights.dtype == DType::int4) return "quantised inputs to 4-bit weights";
  if (weights.dtype != inputs.dtype) return "int8 on one side of a product and fp8 on the other";
  if (inputs.scale && inputs.granularity != Granularity::tensor()) return "static scales for parts of an input";
  if (inputs.dtype == DType::int8 && (weights.zero_points || weights.granularity.cols != 0)) {
    return "quantised inputs to int8 weights that have groups or zero points";
  }
  if (inputs.dtype == DType::fp8 && inputs.zero_points) return "zero points for fp8 inputs";
  const bool is_usual = inputs.granularity == Granularity::tensor() || inputs.granularity == Granularity::row() ||
                        (inputs.dtype == DType::fp8 && inputs.granularity == Granularity::group(128));
  return is_usual ? nullptr : "inputs in groups, other than fp8 in groups of 128";
}

}  // namespace halftile::checkpoint
