// Quantised checkpoints, from bytes that their makers' writers gave. tests/python checks against those writers too.
#include <array>

#include "checkpoint/name_pattern.hpp"
#include "support/files.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Values = std::vector<float>;

/// The codes 0 1 0 -2 3 0 0 -8, at the scale 0.5.
const Values kRow{0, 0.5, 0, -1, 1.5, 0, 0, -4};

RawTensor hex(const char* dtype, std::vector<std::int64_t> shape, const std::string& digits, int repeats = 1) {
  std::string bytes;
  for (int copy = 0; copy < repeats; ++copy) {
    for (std::size_t i = 0; i < digits.size(); i += 2)
      bytes += static_cast<char>(std::stoi(digits.substr(i, 2), {}, 16));
  }
  return {dtype, std::move(shape), bytes};
}

RawTensor halves(std::int64_t rows, std::int64_t cols) {
  return floats(DType::f16, {rows, cols}, std::vector<double>(rows * cols, 0.5));
}

RawTensor two_sizes(std::int64_t rows, std::int64_t cols) { return {"I64", {2}, shape_part(rows, cols).bytes}; }

std::string one_group(const std::string& format, const std::string& weights, const std::string& more = "") {
  return R"("quant_method": "compressed-tensors", "format": ")" + format +
         R"(", "config_groups": {"g": {"targets": ["Linear"], "weights": {)" + weights + '}' + more + "}}";
}

const std::string kInt4 = one_group("pack-quantized", R"("num_bits": 4, "strategy": "channel")");
const std::string kGptq = R"("quant_method": "gptq", "bits": 4, "group_size": 128)";

Values values_of(const QuantizedView& quantized) {
  Values values(quantized.codes.rows * quantized.codes.cols);
  dequantize(quantized, {values.data(), DType::f32, quantized.codes.rows, quantized.codes.cols});
  return values;
}

class QuantizedFile : public testing::Test {
 protected:
  [[nodiscard]] CheckpointReader open(const std::string& config, const RawTensors& tensors) const {
    scratch.write("m/config.json", R"({"model_type": "gpt2", "quantization_config": {)" + config + "}}");
    scratch.write("m/model.safetensors", to_safetensors(tensors));
    return CheckpointReader(scratch / "m");
  }

  [[nodiscard]] Values values(const std::string& config, const RawTensors& tensors) const {
    const CheckpointReader reader = open(config, tensors);
    EXPECT_EQ(reader.tensors().size(), 1);
    return values_of(reader.read("p.weight").quantized_view());
  }

  [[nodiscard]] testing::AssertionResult refused(const std::string& config, const RawTensors& tensors,
                                                 const std::vector<std::string>& phrases) const {
    return refuses([&] { (void)open(config, tensors).read("p.weight"); }, Error::Kind::value, phrases);
  }

  static RawTensors with(RawTensors tensors, const std::string& name, const RawTensor& tensor) {
    tensors[name] = tensor;
    return tensors;
  }

  Scratch scratch;
  RawTensors packed{{"p.weight_packed", hex("I32", {1, 1}, "98688b08")},
                    {"p.weight_shape", two_sizes(1, 8)},
                    {"p.weight_scale", halves(1, 1)}};
  RawTensors plain{{"p.weight", hex("I8", {1, 8}, "000100fe030000f8")}, {"p.weight_scale", halves(1, 1)}};
  RawTensors gptq{{"p.qweight", hex("I32", {1, 1}, "98688b08")},
                  {"p.qzeros", hex("I32", {1, 1}, "77777777")},
                  {"p.scales", halves(1, 1)},
                  {"p.g_idx", hex("I32", {8}, "00000000", 8)}};
};

TEST_F(QuantizedFile, EachFormOfCompressedTensorsGivesTheRow) {
  const std::string int8 = one_group("int-quantized", "");
  const std::string fp8 = one_group("float-quantized", R"("type": "float")");
  EXPECT_EQ(values(kInt4, packed), kRow);
  EXPECT_EQ(
      values(one_group("pack-quantized", ""), with(packed, "p.weight_packed", hex("I32", {1, 2}, "8081807e83808078"))),
      kRow);
  EXPECT_EQ(values(int8, plain), kRow);
  EXPECT_EQ(values(fp8, with(plain, "p.weight", hex("F8_E4M3", {1, 8}, "003800c0440000d0"))), kRow);
  const RawTensors bitmask{
      {"p.bitmask", hex("U8", {1, 1}, "9a")}, {"p.shape", shape_part(1, 8)}, {"p.weight_scale", halves(1, 1)}};
  EXPECT_EQ(values(int8, with(bitmask, "p.compressed", hex("I8", {1, 4}, "01fe03f8"))), kRow);
  EXPECT_EQ(values(fp8, with(bitmask, "p.compressed", hex("F8_E4M3", {1, 4}, "38c044d0"))), kRow);
  EXPECT_EQ(values(int8, with(bitmask, "p.compressed", hex("I8", {1, 4}, "01fe0380"))).back(), -64);
  // What early releases stored without need.
  EXPECT_EQ(values(kInt4, with(with(packed, "p.weight_zero_point", hex("I8", {1, 1}, "00")), "p.weight_g_idx",
                               hex("I32", {8}, "ffffffff", 8))),
            kRow);
}

TEST_F(QuantizedFile, Marlin24GivesTheRow) {
  RawTensors tensors{{"p.weight_packed", hex("I32", {1, 128}, "88888888", 128)},
                     {"p.meta", hex("I16", {1, 128}, "eeee", 128)},
                     {"p.scale_packed", halves(1, 64)}};
  tensors["p.weight_packed"].bytes.replace(0, 4, "\x89\x88\x86\x88").replace(16, 4, "\x8b\x88\x80\x88");
  tensors["p.meta"].bytes[0] = '\xcd';
  const std::string config = one_group("marlin-24", R"("num_bits": 4, "strategy": "channel")");
  Values expected = kRow;
  expected.resize(std::size_t{64} * 32);
  EXPECT_EQ(values(config, tensors), expected);
  tensors["p.meta"].bytes[0] = '\xc5';
  EXPECT_TRUE(refused(config, tensors, {"p.weight", "two values in one column"}));
}

TEST_F(QuantizedFile, GptqAwqAndBlockFp8GiveTheRow) {
  EXPECT_EQ(values(kGptq + R"(, "sym": true)", gptq), kRow);
  EXPECT_EQ(
      values(kGptq + R"(, "checkpoint_format": "gptq_v2")", with(gptq, "p.qzeros", hex("I32", {1, 1}, "88888888"))),
      kRow);
  EXPECT_EQ(
      values(R"("quant_method": "awq", "bits": 4, "version": "GEMM")", {{"p.qweight", hex("I32", {1, 1}, "888b6908")},
                                                                        {"p.qzeros", hex("I32", {1, 1}, "88888888")},
                                                                        {"p.scales", halves(1, 8)}}),
      kRow);
  const std::string fp8 = R"("quant_method": "fp8", "weight_block_size": [128, 128])";
  const RawTensors codes{{"p.weight", hex("F8_E4M3", {1, 8}, "003800c0440000d0")}};
  EXPECT_EQ(values(fp8, with(codes, "p.weight_scale_inv", hex("F8_E8M0", {1, 1}, "7e"))), kRow);
  EXPECT_EQ(values(fp8, with(codes, "p.weight_scale_inv", floats(DType::f32, {1, 1}, {0.5}))), kRow);
  EXPECT_EQ(CheckpointReader(scratch / "m").tensors()[0].inputs,
            (InputQuantization{DType::fp8, Granularity::group(128)}));

  scratch.write("m/quantize_config.json", R"({"bits": 4, "group_size": -1, "desc_act": true})");
  EXPECT_EQ(values("", gptq), kRow);
}

TEST_F(QuantizedFile, TheLowestZeroPointSurvivesEachWriterOfGptq) {
  const RawTensors tensors{{"p.qweight", hex("I32", {16, 8}, "33333333", 128)}, {"p.scales", halves(1, 8)}};
  for (const auto& [config, zeros] : {std::pair("", "ffffffff"),
                                      {R"(, "meta": {"quantizer": ["gptqmodel:2.2.0"]})", "efeeeeee"},
                                      {R"(, "format": "gptq_v2")", "00000000"}}) {
    const Tensor tensor = open(kGptq + config, with(tensors, "p.qzeros", hex("I32", {1, 1}, zeros))).read("p.weight");
    const Values ones(128, 1);
    Values sums(8);
    matmul(prepack(tensor.quantized_view()), ConstMatrixView{ones.data(), DType::f32, 128, 1},
           {sums.data(), DType::f32, 8, 1});
    EXPECT_EQ(sums, Values(8, 192)) << config;
  }
}

TEST_F(QuantizedFile, OnlyGptqAndAwqSayWhichWayRoundAConv1DLies) {
  const auto renamed = [](const RawTensors& tensors) {
    RawTensors result;
    for (const auto& [name, tensor] : tensors) result["h.0.c_fc" + name.substr(1)] = tensor;
    return result;
  };
  EXPECT_TRUE(open(kGptq, renamed(gptq)).tensors()[0].transposed);
  EXPECT_TRUE(refused(kInt4, renamed(packed), {"h.0.c_fc.weight", "which way round"}));
}

TEST_F(QuantizedFile, EachLayerGetsTheInputsOfItsGroup) {
  const std::string config = R"("format": "int-quantized", "config_groups": {
    "a": {"targets": ["Linear"], "weights": {}},
    "b": {"targets": ["re:.*(up|down)$"], "weights": {}, "input_activations": {"strategy": "token", "dynamic": true}},
    "c": {"targets": ["m.up"], "weights": {}, "input_activations": {"symmetric": false}}})";
  RawTensors tensors{{"m.up.input_scale", floats(DType::bf16, {1}, {0.25})},
                     {"m.up.input_zero_point", hex("I8", {1}, "fd")}};
  for (const std::string module : {"m.down", "m.gate", "m.up"}) {
    for (const auto& [name, tensor] : plain) tensors[module + name.substr(1)] = tensor;
  }
  const std::vector<TensorInfo> found = open(config, tensors).tensors();
  ASSERT_EQ(found.size(), 3);
  EXPECT_EQ(found[0].inputs, InputQuantization{});
  EXPECT_EQ(found[1].inputs, std::nullopt);
  EXPECT_EQ(found[2].inputs, (InputQuantization{DType::int8, Granularity::tensor(), true, 0.25F, -3}));
  EXPECT_TRUE(
      refused(config, with(tensors, "m.up.input_scale", floats(DType::f32, {1}, {0})), {"m.up", "input scale 0"}));
  tensors.erase("m.up.input_scale");
  EXPECT_TRUE(refused(config, tensors, {"lacks", "m.up.input_scale"}));
}

TEST_F(QuantizedFile, WhatCannotRunIsRefusedByName) {
  const auto weights = [](const char* members) { return one_group("pack-quantized", members); };
  const auto inputs = [](const char* of_weights, const std::string& members) {
    return one_group("int-quantized", of_weights, R"(, "input_activations": {"dynamic": true, )" + members + '}');
  };
  const std::pair<std::string, const char*> configs[] = {
      {weights(R"("num_bits": 3)"), "3-bit weights"},
      {weights(R"("num_bits": 4, "type": "float")"), "4-bit weights of type \"float\""},
      {weights(R"("actorder": "group")"), "actorder"},
      {weights(R"("strategy": "tensor_group")"), "tensor_group"},
      {one_group("dense", ""), "\"dense\""},
      {one_group("int-quantized", "", R"(, "output_activations": {"num_bits": 8})"), "output_activations"},
      {inputs(R"("num_bits": 4)", R"("num_bits": 8)"), "inputs to 4-bit weights"},
      {inputs("", R"("type": "float")"), "fp8 on the other"},
      {inputs(R"("group_size": 32)", R"("strategy": "token")"), "groups or zero points"},
      {inputs("", R"("group_size": 32)"), "inputs in groups"},
      {kInt4 + R"(, "kv_cache_scheme": {"num_bits": 8})", "KV cache"},
      {kInt4 + R"(, "transform_config": {"config_groups": {"r": {}}})", "rotations"},
      {kGptq + R"(, "desc_act": true)", "desc_act"},
      {kGptq + R"(, "rotation": "hadamard")", "rotation"},
      {kGptq + R"(, "checkpoint_format": "marlin")", "\"marlin\""},
      {R"("quant_method": "gptq", "bits": 2)", "2-bit"},
      {R"("quant_method": "awq", "bits": 4, "version": "gemv")", "\"gemv\""},
      {R"("quant_method": "bitsandbytes")", "bitsandbytes"}};
  for (const auto& [config, cause] : configs) EXPECT_TRUE(refused(config, packed, {cause, "use the unquantised"}));
}

TEST_F(QuantizedFile, ATensorThatChangesTheMeaningIsRefused) {
  EXPECT_TRUE(
      refused(kGptq, with(gptq, "p.g_idx", hex("I32", {8}, "0100000000000000", 4)), {"order of groups", "p.g_idx"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p.pre_quant_scale", halves(1, 8)), {"p.pre_quant_scale"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p._weight_mask", halves(1, 8)), {"p._weight_mask"}));
  EXPECT_TRUE(refused(kGptq, with(gptq, "mlp.act.scales", halves(1, 8)), {"mlp.act.scales"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "experts.up_proj", hex("F8_E4M3", {1, 1, 1}, "38")), {"experts.up_proj"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "q.weight", plain["p.weight"]), {"q.weight"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p.weight_zero_point", hex("I8", {1, 1}, "01")), {"p.weight", "symmetric"}));
  EXPECT_TRUE(refused(kGptq + R"(, "sym": true)", with(gptq, "p.qzeros", hex("I32", {1, 1}, "88888888")),
                      {"checkpoint_format"}));
}

TEST_F(QuantizedFile, PartsMustFitEachOther) {
  EXPECT_TRUE(refused(kInt4, with(packed, "p.weight_shape", two_sizes(1, 9)), {"p.weight_packed", "I32 [1, 2]"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p.weight_shape", two_sizes(1, INT64_MAX)), {"cannot be"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p.weight_shape", two_sizes(1LL << 40, 0)), {"not empty"}));
  EXPECT_TRUE(refused(kInt4, with(packed, "p.weight_scale", halves(1, 2)), {"p.weight_scale", "[1, 1]"}));
  EXPECT_TRUE(refused(kInt4, with(plain, "p.weight", halves(1, 8)), {"p.weight", "must be I8"}));
  EXPECT_TRUE(refused(kInt4, with(plain, "p.weight", hex("I8", {1, 1}, "08")), {"p.weight", "-8 to 7"}));
  plain.erase("p.weight");
  EXPECT_TRUE(refused(kInt4, with(plain, "p.weight_shape", two_sizes(1, 8)), {"lacks its codes", "p.weight_packed"}));
  packed.erase("p.weight_scale");
  EXPECT_TRUE(refused(kInt4, packed, {"lacks", "p.weight_scale"}));
}

TEST_F(QuantizedFile, WhatIsWrittenComesBack) {
  const std::int64_t rows = 131;
  const std::int64_t cols = 203;
  Values dense(rows * cols);
  for (std::size_t i = 0; i < dense.size(); ++i) dense[i] = static_cast<float>(i * i % 251) - 97;
  const InputQuantization fixed{DType::int8, Granularity::tensor(), true, 0.3F, -128};
  const std::vector<TensorInfo> infos{
      {"a.weight", "I8", {rows, cols}, false, false, {{DType::int4, Granularity::group(32), DType::bf16, true}}},
      {"b", "I8", {rows, cols}, false, true, {{DType::int8, Granularity::row(), DType::f16, true}}},
      {"c.weight", "I8", {rows, cols}, false, false, {{DType::int8, Granularity::tensor(), DType::f32, true}}},
      {"d.weight", "I8", {rows, cols}, false, false, {{DType::int8}}, fixed},
      {"e.weight", "F8_E4M3", {rows, cols}, false, false, {{DType::fp8, {128, 128}}}, {{DType::fp8, {1, 128}}}}};
  const auto quantized = [&](const TensorInfo& info) {
    return quantize({dense.data(), DType::f32, rows, cols}, info.quantized.value_or(QuantizedFormat{}));
  };
  CheckpointWriter writer(scratch / "q", infos);
  EXPECT_TRUE(refuses([&] { writer.write("b", quantized(infos[0])); }, Error::Kind::value, {"declared with another"}));
  EXPECT_TRUE(refuses([&] { writer.write("b", std::as_bytes(std::span(dense))); }, Error::Kind::value, {"quantised"}));
  writer.write(infos[0].name, prepack(quantized(infos[0])));
  for (const TensorInfo& info : std::span(infos).subspan(1)) writer.write(info.name, quantized(info));
  writer.commit();
  const CheckpointReader reader(scratch / "q");
  ASSERT_EQ(reader.tensors(), infos);
  for (const TensorInfo& info : infos) {
    EXPECT_EQ(values_of(reader.read(info.name).quantized_view()), values_of(quantized(info))) << info.name;
  }
}

TEST_F(QuantizedFile, AFileThatAnotherLoaderWouldMisreadIsNotWritten) {
  const Tensor tensor = open(kInt4, packed).read("p.weight");
  EXPECT_TRUE(refuses([&] { CheckpointWriter(scratch / "m/model.safetensors", std::array{tensor.info}, {true}); },
                      Error::Kind::io, {"other loaders"}));
  CheckpointWriter writer(scratch / "q", std::array{tensor.info, TensorInfo{"p.weight_zero_point", "U8", {0}}});
  writer.write("p.weight", tensor.quantized_view());
  writer.write("p.weight_zero_point", std::span<const std::byte>());
  EXPECT_TRUE(refuses([&] { writer.commit(); }, Error::Kind::value, {"p.weight_zero_point", "named as a part"}));
}

TEST(NamePattern, MatchesAsPythonDoesWithinItsBudget) {
  const auto matches = [](const std::string& pattern, std::int64_t steps = 1000000) {
    return checkpoint::matches_start(pattern, "model.layers.12.mlp.up_proj", steps);
  };
  for (const char* pattern : {"", "model", ".*up_proj$", R"(model\.layers\.\d+\.\w+)", ".*(?:gate|up)_proj", "x|m",
                              R"(^(?!.*attn).*\.1[0-3]?\.)", "[^a-l]o(d*)*e", ".*?(?=mlp)m"}) {
    EXPECT_TRUE(matches(pattern)) << pattern;
  }
  for (const char* pattern : {"layers", "model$", R"(.*\.\d\.)", "(?!.*mlp)", "[^m]", "x+model", ".*proj."}) {
    EXPECT_FALSE(matches(pattern)) << pattern;
  }
  for (const std::string& pattern :
       std::vector<std::string>{"(", ")", "[a", "a{2}", "(?i)m", "\\1", "*", std::string(1000, '(')}) {
    EXPECT_TRUE(refuses([&] { matches(pattern); }, Error::Kind::value, {"cannot be read"})) << pattern;
  }
  EXPECT_TRUE(refuses([&] { matches("((((((((.*)*)*)*)*)*)*)*)*x", 10000); }, Error::Kind::value, {"limit"}));
}

}  // namespace
}  // namespace halftile::test
