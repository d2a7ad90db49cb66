#include "checkpoint/models.hpp"

#include <string>

#include "checkpoint/parts.hpp"

namespace halftile::checkpoint {
namespace {

/// Lists are words between spaces. A layer is the last part of a module's name, as transformers saves it.
struct Family {
  std::string_view model_types;
  std::string_view layers;
  /// transformers' Conv1D, whose weight is in x out.
  std::string_view transposed_layers{};
};

constexpr Family kFamilies[] = {
    {"llama mistral ministral mixtral qwen2 qwen2_moe qwen3 qwen3_moe gemma gemma2 gemma3_text phi3 olmo olmo2 olmoe "
     "granite cohere cohere2 stablelm smollm3 glm glm4",
     "q_proj k_proj v_proj o_proj qkv_proj gate_proj up_proj down_proj gate_up_proj w1 w2 w3"},
    {"gemma3 phi opt bart mbart marian pegasus m2m_100 whisper clip siglip",
     "q_proj k_proj v_proj o_proj out_proj dense fc1 fc2 gate_proj up_proj down_proj"},
    {"gpt2 openai-gpt imagegpt decision_transformer", "", "c_attn q_attn c_proj c_fc"},
    {"clvp clvp_encoder clvp_decoder", "q_proj k_proj v_proj out_proj proj fc2", "c_proj c_fc"},
    {"gpt_neo gpt_bigcode starcoder2 gptj", "q_proj k_proj v_proj o_proj out_proj c_attn c_fc c_proj fc_in fc_out"},
    {"gpt_neox bloom falcon", "query_key_value dense dense_h_to_4h dense_4h_to_h"},
    {"bert roberta xlm-roberta camembert electra deberta-v2 vit deit beit dinov2",
     "query key value query_proj key_proj value_proj dense fc1 fc2 weights_in weights_out"},
    {"distilbert", "q_lin k_lin v_lin out_lin lin1 lin2"},
    {"modernbert", "Wqkv Wi Wo"},
    {"mpnet t5 mt5 umt5", "q k v o dense wi wi_0 wi_1 wo"},
    {"wav2vec2 hubert", "q_proj k_proj v_proj out_proj intermediate_dense output_dense"},
};

bool lists(std::string_view words, std::string_view word) {
  return !word.empty() && word.find(' ') == std::string_view::npos &&
         (' ' + std::string(words) + ' ').find(' ' + std::string(word) + ' ') != std::string::npos;
}

const Family* find_family(std::string_view model_type) {
  for (const Family& family : kFamilies) {
    if (lists(family.model_types, model_type)) return &family;
  }
  return nullptr;
}

/// Heads and poolers reuse names such as "dense", but lie outside the numbered blocks.
bool is_in_block(std::string_view module) {
  for (std::size_t i = 1; i < module.size(); ++i) {
    if (module[i - 1] == '.' && module[i] >= '0' && module[i] <= '9') return true;
  }
  return false;
}

}  // namespace

void Model::add_submodel(std::string_view config_key, std::string_view type) {
  if (find_family(type) == nullptr) return;
  constexpr std::string_view kSuffix = "_config";
  if (!config_key.ends_with(kSuffix)) {
    submodels_[std::string(config_key)] = type;
    return;
  }
  const std::string stem(config_key.substr(0, config_key.size() - kSuffix.size()));
  for (const char* ending : {"", "_model", "_tower", "_encoder", "_decoder"}) submodels_.emplace(stem + ending, type);
  if (stem == "text") submodels_.emplace("language_model", type);
}

bool Model::is_known() const { return find_family(type_) != nullptr || !submodels_.empty(); }

Role Model::role_of(std::string_view tensor_name) const {
  const std::string_view module = module_of(tensor_name);
  if (module == tensor_name || !is_in_block(module)) return Role::other;
  // A submodel is the outermost module, or the next one, as in "model.language_model".
  const std::size_t dot = module.find('.');
  const std::string_view rest = module.substr(dot + 1);
  auto submodel = submodels_.find(module.substr(0, dot));
  const bool wrapped = module.starts_with("model.") || module.substr(0, dot) == type_;
  if (submodel == submodels_.end() && wrapped) submodel = submodels_.find(rest.substr(0, rest.find('.')));
  const Family* family = find_family(submodel == submodels_.end() ? type_ : submodel->second);
  if (family == nullptr) return Role::other;
  const std::string_view layer = module.substr(module.rfind('.') + 1);
  if (lists(family->transposed_layers, layer)) return Role::transposed_linear;
  return lists(family->layers, layer) ? Role::linear : Role::other;
}

}  // namespace halftile::checkpoint
