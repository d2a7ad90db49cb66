#include "checkpoint/masks.hpp"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include <halftile/kernel/element.hpp>

#include "checkpoint/safetensors.hpp"
#include "checkpoint/tensor.hpp"

namespace halftile::checkpoint {
namespace {

using Tensors = std::map<std::string, TensorInfo>;

/// How a tool renames the parameter X of a module: `before` + X + `after`, within that module.
struct Affixes {
  std::string_view before;
  std::string_view after;

  [[nodiscard]] std::string add_to(const std::string& name) const {
    const std::size_t parameter = name.rfind('.') + 1;
    return concat(name.substr(0, parameter), before, name.substr(parameter), after);
  }

  /// Empty if the name does not have them.
  [[nodiscard]] std::string remove_from(std::string_view name) const {
    if (!name.ends_with(after)) return "";
    name.remove_suffix(after.size());
    std::size_t start = name.rfind('.') + 1;
    if (before.ends_with('.')) start -= std::min(start, before.size());
    if (!name.substr(start).starts_with(before) || start + before.size() == name.size()) return "";
    if (start != 0 && name[start - 1] != '.') return "";
    return concat(name.substr(0, start), name.substr(start + before.size()));
  }
};

struct Convention {
  Affixes original;
  Affixes mask;
  /// A tensor that serves only to undo the pruning, and goes with the mask.
  Affixes backup{};
  /// For an original that comes without its mask.
  const char* remedy = nullptr;
};

constexpr std::string_view kParametrizations = "parametrizations.";

// Those that rename the original come first, so that the others can add their masks to the result.
constexpr Convention kConventions[] = {
    // torch.nn.utils.prune
    {{"", "_orig"}, {"", "_mask"}, {}, "call torch.nn.utils.prune.remove"},
    // torch.ao.pruning, whose state_dict() leaves the mask out.
    {{kParametrizations, ".original"}, {kParametrizations, ".0.mask"}, {}, "call the sparsifier's squash_mask"},
    // NVIDIA's Model Optimizer
    {{}, {"_", "_mask"}},
    // APEX's automatic sparsity (ASP)
    {{}, {"__", "_mma_mask"}, {"__", "_mma_pruned_p"}},
};

template <class Number>
double load(const Tensor& tensor, std::int64_t i) {
  Number number;
  std::memcpy(&number, tensor.data.data() + i * sizeof number, sizeof number);
  return static_cast<double>(number);
}

template <DType kType>
double load_float(const Tensor& tensor, std::int64_t i) {
  return kernel::load_float(ConstMatrixView{tensor.data.data(), kType, 1, i + 1}, 0, i);
}

using Load = double (*)(const Tensor&, std::int64_t);

/// Null for a type that no mask has.
Load loader_for(std::string_view dtype) {
  constexpr std::pair<std::string_view, Load> kLoads[] = {{"BOOL", load<std::uint8_t>},
                                                          {"U8", load<std::uint8_t>},
                                                          {"I8", load<std::int8_t>},
                                                          {"I16", load<std::int16_t>},
                                                          {"I32", load<std::int32_t>},
                                                          {"I64", load<std::int64_t>},
                                                          {"F16", load_float<DType::f16>},
                                                          {"BF16", load_float<DType::bf16>},
                                                          {"F32", load<float>},
                                                          {"F64", load<double>}};
  for (const auto& [spelling, function] : kLoads) {
    if (dtype == spelling) return function;
  }
  return nullptr;
}

void check_fit(const TensorInfo& original, const TensorInfo& mask, const fs::path& source) {
  const Shape wanted = dense_info(original).shape;
  const Shape found = dense_info(mask).shape;
  if (found != wanted) {
    refuse(source, "the mask ", quote(mask.name), " is ", to_string(found), ", but its tensor ", quote(original.name),
           " is ", to_string(wanted));
  }
  if (mask.quantized || original.quantized || loader_for(mask.dtype) == nullptr ||
      loader_for(original.dtype) == nullptr) {
    refuse(source, "the mask ", quote(mask.name), " of ", mask.dtype, " cannot be applied to ", original.dtype);
  }
}

/// Parametrizations form a chain, so the mask is the whole story only if it is the only link.
void refuse_further_parametrizations(const Tensors& tensors, const std::string& name, const fs::path& source) {
  const std::string chain = Affixes{kParametrizations, "."}.add_to(name);
  const auto next = tensors.lower_bound(chain);
  if (next == tensors.end() || !next->first.starts_with(chain)) return;
  refuse(source, "tensor ", quote(name), " depends on ", quote(next->first),
         " as well as on its mask; call torch.nn.utils.parametrize.remove_parametrizations, and save the model again");
}

/// Such names may be a model's own. But a known linear layer has none, so there they are a pruning tool's leavings.
void refuse_leftovers(const Tensors& tensors, const Model& model, const fs::path& source) {
  const auto is_linear = [&](const std::string& name) { return model.role_of(name) != Role::other; };
  for (const auto& [name, info] : tensors) {
    for (const Convention& convention : kConventions) {
      if (convention.remedy == nullptr || !is_linear(convention.original.remove_from(name))) continue;
      refuse(source, "tensor ", quote(name), " is a weight before pruning, but its mask was not saved; ",
             convention.remedy, ", and save the model again");
    }
    if (tensors.contains(name + "_mask") && is_linear(name)) {
      refuse(source, "the mask ", quote(name + "_mask"), " has no ", quote(name + "_orig"),
             ", so its meaning is unknown; apply it or remove it, and save the model again");
    }
  }
}

}  // namespace

std::map<std::string, Masked> fold_masks(std::vector<TensorInfo>& tensors, const Model& model, const fs::path& source) {
  Tensors by_name;
  for (const TensorInfo& tensor : tensors) by_name.emplace(tensor.name, tensor);
  std::map<std::string, Masked> products;
  for (const Convention& convention : kConventions) {
    for (const TensorInfo& mask : tensors) {
      const std::string name = convention.mask.remove_from(mask.name);
      if (name.empty() || !by_name.contains(mask.name) || products.contains(mask.name)) continue;
      const std::string original = convention.original.add_to(name);
      if (!by_name.contains(original)) continue;
      TensorInfo product = dense_info(by_name.at(original));
      check_fit(product, mask, source);

      // The original may itself be a product.
      auto earlier = products.extract(original);
      Masked factors = earlier ? std::move(earlier.mapped()) : Masked{original, {}};
      factors.masks.push_back(mask.name);
      by_name.erase(original);
      by_name.erase(mask.name);
      if (!convention.backup.after.empty()) {
        by_name.erase(convention.backup.add_to(name));
        products.erase(convention.backup.add_to(name));
      }
      product.name = name;
      if (!by_name.emplace(name, product).second) {
        refuse(source, "tensor ", quote(name), " is stored twice, also as ", quote(original), " with a mask");
      }
      products[name] = std::move(factors);
      if (convention.original.before == kParametrizations) refuse_further_parametrizations(by_name, name, source);
    }
  }
  refuse_leftovers(by_name, model, source);
  tensors.clear();
  for (auto& [name, tensor] : by_name) tensors.push_back(std::move(tensor));
  return products;
}

void apply_mask(Tensor& tensor, const Tensor& mask) {
  const std::int64_t width = element_bits({tensor.info.name, tensor.info.dtype, {}}) / 8;
  const auto count = static_cast<std::int64_t>(tensor.data.size()) / width;
  const std::optional<DType> dtype = float_type(tensor.info.dtype);
  const Load factor_at = loader_for(mask.info.dtype);
  for (std::int64_t i = 0; i < count; ++i) {
    const double factor = factor_at(mask, i);
    if (factor == 1) continue;
    if (factor == 0) {
      std::memset(tensor.data.data() + i * width, 0, width);
    } else if (dtype) {
      const MatrixView values{tensor.data.data(), *dtype, 1, count};
      kernel::store_float(values, 0, i, static_cast<float>(kernel::load_float(values, 0, i) * factor));
    } else {
      fail(Error::Kind::value, "the mask ", quote(mask.info.name), " holds ", factor, ", but one for ",
           tensor.info.dtype, " may hold only 0 and 1");
    }
  }
}

}  // namespace halftile::checkpoint
