#include "fuzz/input.hpp"

#include <algorithm>

namespace halftile::test {
namespace {

// The files follow each other in this order. An empty one is left out.
constexpr const char* kNames[] = {"a.safetensors", "config.json", "model.safetensors.index.json", "b.safetensors",
                                  "model.halftile"};
constexpr std::string_view kNextFile = "#FILE#";
// Ends a header that is given without its length, so that a mutation may change its size.
constexpr std::string_view kEndOfHeader = "#DATA#";

std::string content_of(std::string_view text) {
  const std::size_t end = text.find(kEndOfHeader);
  if (end == std::string_view::npos) return std::string(text);
  return with_header(std::string(text.substr(0, end)), std::string(text.substr(end + kEndOfHeader.size())));
}

std::string shard(const RawTensors& tensors, const std::string& metadata = "{}") {
  std::string text = to_safetensors(tensors).substr(8);
  text.insert(text.find("]}}") + 3, kEndOfHeader);
  return text.insert(1, R"("__metadata__":)" + metadata + ',');
}

std::string folder(const std::vector<std::string>& files) {
  std::string text;
  for (const std::string& file : files) text.append(file).append(kNextFile);
  return text;
}

RawTensor filled(const char* dtype, const std::vector<std::int64_t>& shape, int element_bytes, char byte) {
  std::size_t bytes = element_bytes;
  for (const std::int64_t size : shape) bytes *= size;
  return {dtype, shape, std::string(bytes, byte)};
}

std::vector<std::string> quantized_seeds() {
  const auto model = [](const RawTensors& tensors, const std::string& config) {
    return folder(
        {shard(tensors), R"({"model_type": "gpt2", "dtype": "float16", "quantization_config": {)" + config + "}}"});
  };
  const auto scales = [](const std::vector<std::int64_t>& shape) { return filled("F16", shape, 2, 0x3c); };
  const auto words = [](const std::vector<std::int64_t>& shape) { return filled("I32", shape, 4, 0x77); };
  const RawTensors packed{{"p.weight_packed", words({2, 1})},
                          {"p.weight_shape", shape_part(2, 7)},
                          {"p.weight_scale", scales({2, 2})},
                          {"p.weight_zero_point", words({1, 2})}};
  RawTensors mixed{{"q1.compressed", filled("I8", {1, 2}, 1, -128)},
                   {"q1.bitmask", {"U8", {1, 1}, "\5"}},
                   {"q1.shape", shape_part(1, 4)},
                   {"q1.weight_scale", scales({1})},
                   {"q1.input_scale", scales({})},
                   {"q1.input_zero_point", {"I8", {1}, "\3"}}};
  mixed.insert(packed.begin(), packed.end());
  const std::string groups = R"("format": "pack-quantized", "config_groups": {
"a": {"targets": ["p"], "weights": {"num_bits": 4, "symmetric": false, "strategy": "group", "group_size": 4}})";
  const std::string second = R"x(, "b": {"targets": ["re:^(?!x)(?:[p-r]|\\.)+\\d?.*$"], "format": "int-quantized",
"weights": {"type": "int"}, "input_activations": {"symmetric": false, "strategy": "tensor", "dynamic": false}})x";
  std::string escaped;
  for (const char c : groups) escaped += c == '"' ? "\\\"" : c == '\n' ? "" : std::string(1, c);
  return {
      model(mixed, groups + second + '}'),
      shard(packed, R"({"halftile.quantization_config":"{)" + escaped + R"(}}"})"),
      model(
          {{"p.weight_packed", words({1, 128})},
           {"p.meta", filled("I16", {1, 128}, 2, 0x4d)},
           {"p.scale_packed", scales({1, 64})}},
          R"("format": "marlin-24", "config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": -1}}})"),
      model(
          {{"h.0.c_fc.qweight", words({1, 2})},
           {"h.0.c_fc.qzeros", words({1, 1})},
           {"h.0.c_fc.scales", scales({1, 2})},
           {"h.0.c_fc.g_idx", filled("I32", {8}, 4, 0)}},
          R"("quant_method": "gptq", "bits": 4, "group_size": 32, "sym": false, "meta": {"quantizer": ["gptqmodel:1"]})"),
      model({{"p.qweight", words({3, 1})}, {"p.qzeros", words({2, 1})}, {"p.scales", scales({2, 8})}},
            R"("quant_method": "awq", "bits": 4, "group_size": 2, "version": "gemm")"),
      model(
          {{"p.weight", filled("F8_E4M3", {2, 3}, 1, 0x38)}, {"p.weight_scale_inv", filled("F8_E8M0", {1, 1}, 1, 126)}},
          R"("quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128])")};
}

}  // namespace

fs::path unpack(std::string_view input, const Scratch& scratch) {
  const fs::path model = "model";
  const bool is_folder = input.find(kNextFile) != std::string_view::npos;
  for (const char* name : kNames) {
    const std::size_t end = std::min(input.find(kNextFile), input.size());
    if (end != 0) scratch.write(model / name, content_of(input.substr(0, end)));
    input.remove_prefix(std::min(end + kNextFile.size(), input.size()));
  }
  return scratch / (is_folder ? model : model / kNames[0]);
}

std::vector<std::string> seed_inputs() {
  const RawTensors dense{{"a", {"BOOL", {1}, "\1"}},
                         {"empty", {"F16", {0, 7}, ""}},
                         {"scalar é", {"F64", {}, "12345678"}},
                         {"w", weight(DType::f16, 2, 5, true)}};
  const RawTensors ragged{{"p.compressed", floats(DType::f16, {1, 4}, {1, 2, 3, 0})},
                          {"p.bitmask", {"U8", {1, 1}, {0x3a}}},
                          {"p.shape", shape_part(1, 5)}};
  const RawTensors empty{{"p.compressed", {"BF16", {1000, 0}, ""}},
                         {"p.bitmask", {"U8", {1000, 0}, ""}},
                         {"p.shape", shape_part(1000, 0)}};
  const RawTensors values{{"h.0.c_attn.compressed", floats(DType::f32, {4, 2}, {1, 2, 3, 4, 5, 6, 7, 8})}};
  const RawTensors rest{{"h.0.c_attn.bitmask", {"U8", {4, 1}, "\3\5\6\x0c"}}, {"h.0.c_attn.shape", shape_part(4, 4)}};
  const std::string config = R"({"model_type": "gpt2", "dtype": "float32", "limit": [NaN, -Infinity],
"quantization_config": {"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-24-bitmask"}}})";
  const std::string index = R"({"metadata": {"total_size": 1, "x": 2}, "weight_map":
{"h.0.c_attn.compressed": "a.safetensors", "h.0.c_attn.shape": "./b.safetensors"}})";
  const RawTensor matrix = weight(DType::f16, 1, 4, false);
  const RawTensor mask{"BOOL", {1, 4}, {1, 0, 0, 1}};
  const RawTensors masked{{"a.weight_orig", matrix},
                          {"a.weight_mask", matrix},
                          {"b.weight", matrix},
                          {"b._weight_mask", mask},
                          {"b.__weight_mma_mask", mask},
                          {"b.__weight_mma_pruned_p", matrix},
                          {"parametrizations.c.original", matrix},
                          {"parametrizations.c.0.mask", mask}};
  const RawTensors unstructured{{"p.weight.compressed", floats(DType::f16, {3}, {1, 2, 3})},
                                {"p.weight.bitmask", {"U8", {1, 2}, {3, 1}}},
                                {"p.weight.shape", {"I64", {2}, shape_part(1, 9).bytes}},
                                {"p.weight.row_offsets", {"I64", {1}, std::string(8, '\0')}}};
  const RawTensors nested{{"decoder.0.c_fc.compressed", floats(DType::f16, {1, 2}, {1, 2})},
                          {"decoder.0.c_fc.bitmask", {"U8", {1, 1}, "\3"}},
                          {"decoder.0.c_fc.shape", shape_part(1, 4)},
                          {"decoder.0.c_fc.bias", floats(DType::f16, {1}, {1})}};
  const std::string own_config = R"({"decoder": {"model_type": "gpt2", "compression_config": {}}, "quantization_config":
{"quant_method": "halftile", "format": "sparse-24-bitmask"}, "transformers_weights": "model.halftile"})";
  std::vector<std::string> seeds{to_safetensors(dense),
                                 shard(masked),
                                 shard(unstructured),
                                 folder({"", own_config, "", "", shard(nested, R"({"halftile.stem":"unet"})")}),
                                 shard(dense),
                                 shard(empty),
                                 shard(ragged, R"({"halftile.transposed.p":"true","halftile.unsuffixed.p":"true"})"),
                                 folder({shard(dense), "\xef\xbb\xbf{\r\n\"model_type\": \"llama\"\r\n}"}),
                                 folder({shard(values), config, index, shard(rest)})};
  for (const std::string& seed : quantized_seeds()) seeds.push_back(seed);
  return seeds;
}

}  // namespace halftile::test
