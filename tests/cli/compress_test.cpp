// inspect, compress and decompress.
#include <nlohmann/json.hpp>

#include "support/command.hpp"

namespace halftile::test {
namespace {

constexpr const char* kQuery = "model.layers.0.self_attn.q_proj.weight";
constexpr const char* kDown = "model.layers.0.mlp.down_proj.weight";

RawTensors llama(bool pruned) {
  return {{"model.embed_tokens.weight", weight(DType::f32, 10, 16, true)},
          {kQuery, weight(DType::f32, 16, 16, pruned)},
          {kDown, weight(DType::bf16, 16, 19, pruned)},
          {"model.layers.0.mlp.gate.weight", weight(DType::f32, 4, 16, false)},
          {"model.layers.0.mlp.up_proj.weight", {"I8", {1, 4}, "abcd"}},
          {"model.norm.weight", floats(DType::f32, {2}, {1, 0.1})},
          {"model.masked_bias", floats(DType::f32, {}, {-1e9})},
          {"lm_head.weight", weight(DType::f32, 10, 16, false)}};
}

class Compress : public testing::Test {
 protected:
  void write_model(const std::string& type, const RawTensors& tensors) const {
    scratch.write("in/config.json", R"({"model_type": ")" + type + R"(", "torch_dtype": "float32"})");
    scratch.write("in/model.safetensors", to_safetensors(tensors));
  }

  [[nodiscard]] RawTensors read(const std::string& file) const { return from_safetensors(scratch.read(file)); }
  [[nodiscard]] Json read_json(const std::string& file) const { return Json::parse(scratch.read(file)); }
  [[nodiscard]] Names names(const std::string& arguments, const char* key) const {
    return report_of(scratch, arguments).at(key);
  }

  [[nodiscard]] testing::AssertionResult says(const std::string& arguments, int status,
                                              const Names& phrases = {}) const {
    return ends_with(run_command(scratch, arguments), status, phrases);
  }

  Scratch scratch;
};

TEST_F(Compress, RoundTripsAFolder) {
  const std::string config =
      "{\n  \"z\": Infinity,\n  \"id2label\": {\"2\": \"é\", \"10\": \"},\"},\n  \"model_type\": \"llama\"\n}\n";
  write_model("llama", llama(true));
  scratch.write("in/config.json", config);
  scratch.write("blob", "words");
  fs::create_symlink("../blob", scratch / "in/tokenizer.json");
  scratch.write("in/2_Dense/pytorch_model.bin", "another module");
  scratch.write("in/pytorch_model.bin", "the same weights");
  const Json report = report_of(scratch, "compress in/ out/");
  EXPECT_EQ(Names(report.at("packed")), (Names{kDown, kQuery}));
  EXPECT_EQ(Names(report.at("left_out_files")), Names{"pytorch_model.bin"});
  EXPECT_EQ(read("out/model.halftile").at("model.layers.0.mlp.down_proj.shape"), shape_part(16, 19));
  EXPECT_FALSE(read("out/model.halftile").contains(kDown));

  EXPECT_EQ(names("decompress out back", "unpacked"), (Names{kDown, kQuery}));
  EXPECT_EQ(read("back/model.safetensors"), llama(true));
  EXPECT_EQ(scratch.read("back/config.json"), config);
  EXPECT_EQ(scratch.list("back"), (Names{"2_Dense", "config.json", "model.safetensors", "tokenizer.json"}));
  EXPECT_EQ(scratch.read("back/2_Dense/pytorch_model.bin"), "another module");
  EXPECT_EQ(scratch.read("back/tokenizer.json"), "words");
  EXPECT_FALSE(fs::is_symlink(scratch / "out/tokenizer.json"));
}

TEST_F(Compress, PrunesConvertsAndDeclaresTheFormat) {
  write_model("llama", {{kQuery, floats(DType::f32, {1, 8}, {1, -4, 2, 3, -0.0, -0.0, 0.1, 7})}});
  EXPECT_TRUE(says("compress in out", 1, {"--prune", kQuery, "row 0, columns 0 to 3"}));
  EXPECT_TRUE(says("compress in out --prune --dry-run", 0, {"Pruned", "would write"}));
  EXPECT_EQ(scratch.list(), Names{"in"});
  EXPECT_EQ(names("compress in out --prune --dtype f16", "pruned"), Names{kQuery});
  const std::string module = "model.layers.0.self_attn.q_proj";
  const RawTensors want{{module + ".compressed", floats(DType::f16, {1, 4}, {-4, 3, 0.1, 7})},
                        {module + ".bitmask", {"U8", {1, 1}, "\xca"}},
                        {module + ".shape", shape_part(1, 8)}};
  EXPECT_EQ(read("out/model.halftile"), want);
  EXPECT_EQ(read_json("out/config.json"), Json::parse(R"({"model_type": "llama", "torch_dtype": "float16",
    "quantization_config": {"format": "sparse-24-bitmask", "quant_method": "halftile"},
    "transformers_weights": "model.halftile"})"));
  EXPECT_EQ(names("compress out again --dtype f32", "already_packed"), Names{kQuery});
  EXPECT_EQ(read("again/model.halftile").at(module + ".compressed").dtype, "F32");
}

TEST_F(Compress, ConvertsFloatsOnlyAndRefusesOverflow) {
  RawTensors tensors = llama(true);
  write_model("llama", tensors);
  ASSERT_TRUE(says("compress in out --dtype f16", 0));
  const RawTensors out = read("out/model.halftile");
  EXPECT_EQ(out.at("model.norm.weight"), floats(DType::f16, {2}, {1, 0.1}));
  for (const char* name : {"model.masked_bias", "model.layers.0.mlp.up_proj.weight"}) {
    EXPECT_EQ(out.at(name), tensors.at(name));
  }
  tensors["model.norm.weight"] = floats(DType::f32, {1}, {70000});
  write_model("llama", tensors);
  EXPECT_TRUE(says("compress in out --dtype f16 --force", 1, {"model.norm.weight", "70000", "bf16"}));
  EXPECT_EQ(read("out/model.halftile"), out);
  EXPECT_EQ(scratch.list(), (Names{"in", "out"}));
}

TEST_F(Compress, LeavesDenseAWeightWithOneFullGroup) {
  RawTensors tensors = llama(true);
  tensors[kQuery].bytes.replace(16 * 16 * 4 - 12, 12, floats(DType::f32, {3}, {1, 2, 3}).bytes);
  write_model("llama", tensors);
  EXPECT_EQ(names("compress in out", "left_dense"), Names{kQuery});
  EXPECT_EQ(read("out/model.halftile").at(kQuery), tensors[kQuery]);
}

TEST_F(Compress, SplitsABigWeightAmongThreads) {
  write_model("llama", {{kQuery, weight(DType::f32, 301, 1001, true)}});
  ASSERT_TRUE(says("compress in out --dtype bf16", 0));
  ASSERT_TRUE(says("decompress out back", 0));
  RawTensor dense = weight(DType::bf16, 301, 1001, true);
  EXPECT_TRUE(read("back/model.safetensors").at(kQuery) == dense);
  for (const std::size_t row : {100, 300}) dense.bytes.replace((row * 1001 + 12) * 2, 6, "abcdef");
  write_model("llama", {{kQuery, dense}});
  EXPECT_TRUE(says("compress in other", 1, {"row 100, columns 12 to 15"}));
}

TEST_F(Compress, KeepsShardsAndRewritesTheirIndex) {
  const std::vector<RawTensors> shards{{{kQuery, weight(DType::f16, 4, 8, true)}}, {{"bias", {"U8", {3}, "abc"}}}};
  write_shards(scratch, "in", shards);
  ASSERT_TRUE(says("compress in out --include '*.q_proj'", 0));
  const Json index = read_json("out/model.halftile.json");
  EXPECT_EQ(index.at("metadata"), (Json{{"note", "kept"}, {"total_size", 32 + 4 + 16 + 3}}));
  EXPECT_EQ(index.at("weight_map").size(), 4);
  EXPECT_EQ(index.at("weight_map").at("model.layers.0.self_attn.q_proj.bitmask"), "model-00001-of-00002.halftile");
  ASSERT_TRUE(says("decompress out back", 0));
  EXPECT_EQ(read("back/model-00001-of-00002.safetensors"), shards[0]);
  EXPECT_EQ(read("back/model-00002-of-00002.safetensors"), shards[1]);
}

TEST_F(Compress, KeepsPythonsConstantsInAnIndex) {
  write_shards(scratch, "in", {{{kQuery, weight(DType::f16, 4, 8, true)}}});
  const std::string map = read_json("in/model.safetensors.index.json").at("weight_map").dump();
  scratch.write("in/model.safetensors.index.json",
                R"({"metadata": {"total_size": 1, "loss": NaN}, "best": [-Infinity], "weight_map": )" + map + "}");
  ASSERT_TRUE(says("compress in out --include '*'", 0));
  ASSERT_TRUE(says("decompress out back", 0));
  const std::string index = scratch.read("back/model.safetensors.index.json");
  for (const char* member : {R"("loss": NaN)", R"("best": [-Infinity])", R"("total_size": 64)"}) {
    EXPECT_NE(index.find(member), std::string::npos) << index;
  }
  EXPECT_EQ(index.find("total_size"), index.rfind("total_size"));
}

TEST_F(Compress, CarriesWhatLiesBesideOtherCopiesOfTheWeights) {
  write_model("llama", llama(true));
  const Names copies{"onnx/model.onnx", "onnx/model.onnx_data", "original/consolidated.00.pth"};
  const Names others{"onnx/vocab.txt", "original/params.json", "original/tokenizer.model"};
  for (const Names& files : {copies, others}) {
    for (const std::string& file : files) scratch.write("in/" + file, file);
  }
  EXPECT_EQ(names("compress in out", "left_out_files"), copies);
  for (const std::string& file : others) EXPECT_EQ(scratch.read("out/" + file), file);
}

TEST_F(Compress, RoundTripsTransposedWeights) {
  const RawTensors tensors{{"h.0.attn.c_attn.weight", transposed(weight(DType::f32, 30, 10, true))},
                           {"h.0.attn.c_proj.weight", transposed(weight(DType::f32, 12, 12, true))}};
  write_model("gpt2", tensors);
  EXPECT_EQ(names("compress in out", "packed").size(), 2);
  EXPECT_EQ(read("out/model.halftile").at("h.0.attn.c_attn.shape"), shape_part(30, 10));
  ASSERT_TRUE(says("compress --include '*' --transposed 'h.*' in/model.safetensors bare", 0));
  ASSERT_TRUE(says("decompress bare bare-back", 0));
  EXPECT_EQ(read("bare-back"), tensors);

  // A tool that saves the tensors again drops their metadata, and the model's type still tells.
  RawTensors saved = read("out/model.halftile");
  scratch.write("out/model.halftile", to_safetensors(saved));
  ASSERT_TRUE(says("decompress out back", 0));
  EXPECT_EQ(read("back/model.safetensors"), tensors);

  ASSERT_TRUE(says("compress --include '*' --prune in/model.safetensors out/model.halftile --force", 0));
  EXPECT_TRUE(says("inspect out", 1, {"c_attn", "along its outputs"}));
}

TEST_F(Compress, KnowsTheLinearLayersOfEachFamily) {
  const std::vector<Names> families{
      {"bert", "encoder.layer.0.output.dense", "cls.predictions.transform.dense"},
      {"t5", "encoder.block.0.layer.0.SelfAttention.q",
       "encoder.block.0.layer.0.SelfAttention.relative_attention_bias"},
      {"gpt_neox", "gpt_neox.layers.11.attention.query_key_value", "embed_out"},
      {"mixtral", "model.layers.0.block_sparse_moe.experts.3.w1", "model.layers.0.block_sparse_moe.gate"},
      {"whisper", "model.decoder.layers.0.fc1", "proj_out"},
      {"decision_transformer", "encoder.h.0.attn.c_attn", "predict_action.0"},
      {"clvp", "text_encoder_model.layers.0.mlp.fc1.proj", "text_encoder_model.projection"},
      {"gpt2", "transformer.h.0.mlp.c_fc", "transformer.wte"}};
  for (const Names& family : families) {
    const RawTensor dense = weight(DType::f16, 8, 8, false);
    write_model(family[0], {{family[1] + ".weight", dense}, {family[2] + ".weight", dense}});
    EXPECT_EQ(names("compress in out --prune --dry-run", "pruned"), Names{family[1] + ".weight"});
  }
}

TEST_F(Compress, TakesRolesFromNestedConfigs) {
  const RawTensors tensors{{"decoder.transformer.h.0.attn.c_proj.weight", transposed(weight(DType::f32, 8, 8, true))},
                           {"encoder.encoder.layer.0.output.dense.weight", weight(DType::f32, 8, 8, true)},
                           {"other.0.dense.weight", weight(DType::f32, 8, 8, true)}};
  write_model("", tensors);
  scratch.write("in/config.json", R"({"encoder": {"model_type": "vit"}, "decoder": {"model_type": "gpt2"}})");
  EXPECT_EQ(names("compress in out", "carried"), Names{"other.0.dense.weight"});
  EXPECT_EQ(names("decompress out back", "unpacked").size(), 2);
  EXPECT_EQ(read("back/model.safetensors"), tensors);
}

TEST_F(Compress, EveryCommandAppliesAndReportsMasks) {
  const std::string mask = std::string(kQuery) + "_mask";
  scratch.write("in/config.json", R"({"model_type": "llama"})");
  write_shards(scratch, "in",
               {{{mask, floats(DType::f32, {1, 4}, {1, 1, 0, 0})}},
                {{std::string(kQuery) + "_orig", floats(DType::f32, {1, 4}, {1, 2, 3, 4})}}});
  for (const char* command :
       {"inspect in", "bench in --device cpu --tokens 1", "compress in out", "decompress in dense"}) {
    EXPECT_EQ(names(command, "applied_masks"), Names{mask}) << command;
  }
  EXPECT_TRUE(says("inspect in", 0, {"Applied 1 pruning mask", "1 2:4 but not packed"}));
  ASSERT_TRUE(says("decompress out back", 0));
  for (const std::string folder : {"dense", "back"}) {
    EXPECT_EQ(read(folder + "/model-00001-of-00001.safetensors"),
              (RawTensors{{kQuery, floats(DType::f32, {1, 4}, {1, 2, 0, 0})}}));
  }
}

TEST_F(Compress, NoCommandIgnoresAnAdapter) {
  write_model("llama", llama(true));
  for (const char* name : {"in/adapter_config.json", "in/adapter_model.safetensors"}) scratch.write(name, name);
  for (const char* command : {"compress in out", "bench in --device cpu"}) {
    EXPECT_TRUE(says(command, 1, {"adapter_config.json", "merge_and_unload"})) << command;
  }
  EXPECT_TRUE(says("inspect in", 0, {"PEFT adapter"}));
  EXPECT_TRUE(says("decompress in out", 0, {"adapter is carried over"}));
  EXPECT_EQ(scratch.list("out"), scratch.list("in"));
}

TEST_F(Compress, TakesPatternsAndAsksForThem) {
  write_model("llama", llama(false));
  const std::string command = "compress in out --prune --dry-run ";
  EXPECT_EQ(names(command + "--exclude '*.mlp.*'", "pruned"), Names{kQuery});
  EXPECT_EQ(names(command + "--include lm_head --include '*_proj.weight' --exclude '*.[q]_proj'", "pruned"),
            (Names{"lm_head.weight", kDown}));
  EXPECT_TRUE(says(command + "--exclude q_proj", 1, {"q_proj", "matches no tensor"}));
  EXPECT_TRUE(says(command + "--exclude '*'", 1, {"leave no matrix"}));
  EXPECT_TRUE(says("compress in/model.safetensors out --prune", 1, {"--include"}));
  write_model("novel", llama(false));
  EXPECT_TRUE(says(command, 1, {"novel", "--include"}));
}

TEST_F(Compress, NeverHarmsTheInputOrOtherFolders) {
  write_model("llama", llama(true));
  fs::rename(scratch / "in/model.safetensors", scratch / "blob");
  fs::create_symlink("../blob", scratch / "in/model.safetensors");
  fs::create_symlink("in", scratch / "alias");
  scratch.write("papers/thesis", "years of work");
  for (const char* output : {"in", "alias", "in/../in/", "in/sub", "in/config.json", ".", "blob"}) {
    EXPECT_TRUE(says(std::string("compress in --force ") + output, 1, {"never changed"})) << output;
  }
  EXPECT_TRUE(says("decompress blob blob --force", 1, {"never changed"}));
  EXPECT_TRUE(says("compress in papers", 1, {"not empty"}));
  EXPECT_TRUE(says("compress in papers --force", 0, {"Kept in the output: thesis"}));
  EXPECT_TRUE(says("compress in papers/thesis --force", 1, {"is a file"}));
  EXPECT_TRUE(says("decompress blob papers --force", 1, {"is a folder"}));
  EXPECT_EQ(scratch.read("blob"), to_safetensors(llama(true)));
  EXPECT_EQ(scratch.read("papers/thesis"), "years of work");
}

TEST_F(Compress, ShowsAndDequantisesAQuantisedModel) {
  const RawTensor scale = floats(DType::f16, {1, 1}, {0.5});
  const RawTensor zero{"I32", {1, 1}, "wwww"};
  write_model("gpt2", {{"h.0.c_fc.qweight", {"I32", {1, 1}, "\x98\x68\x8b\x08"}},
                       {"h.0.c_fc.qzeros", zero},
                       {"h.0.c_fc.scales", scale},
                       {"h.1.c_fc.qweight", zero},
                       {"h.1.c_fc.qzeros", zero},
                       {"h.1.c_fc.scales", scale}});
  const std::string config = scratch.read("in/config.json");
  scratch.write("in/config.json", R"({"quantization_config": {"quant_method": "gptq", "bits": 4},)" + config.substr(1));
  scratch.write("in/quantize_config.json", R"({"bits": 4})");
  const Json tensors = report_of(scratch, "inspect in").at("tensors");
  EXPECT_EQ(tensors.at(0).at("form"), "quantised 2:4");
  EXPECT_EQ(tensors.at(0).at("bytes"), 10);
  EXPECT_EQ(tensors.at(0).at("quantization").at("dtype"), "int4");
  EXPECT_EQ(tensors.at(1).at("form"), "quantised");
  EXPECT_TRUE(says("inspect in", 0, {"2 weights: int4 in groups of 128 with zero points"}));
  EXPECT_TRUE(says("compress in out --prune", 1, {"quantised", "decompress it first"}));

  EXPECT_EQ(names("decompress in out", "dequantized"), (Names{"h.0.c_fc.weight", "h.1.c_fc.weight"}));
  EXPECT_EQ(read("out/model.safetensors").at("h.0.c_fc.weight"),
            floats(DType::f32, {8, 1}, {0, 0.5, 0, -1, 1.5, 0, 0, -4}));
  EXPECT_EQ(scratch.read("out/config.json"), config);
  EXPECT_EQ(scratch.list("out"), (Names{"config.json", "model.safetensors"}));
}

TEST_F(Compress, WritesNothingThatItCouldNotReadBack) {
  for (const auto& [name, cause] : {std::pair("grid.shape", "grid.compressed"), {"p.weight_scale", "quantised"}}) {
    write_model("novel", {{"p.weight", weight(DType::f16, 4, 8, true)}, {name, {"U8", {1}, "x"}}});
    EXPECT_TRUE(says("compress in out --include p", 1, {"read back", cause}));
    EXPECT_EQ(scratch.list(), Names{"in"});
  }
}

TEST_F(Compress, ReplacesOnlyOnRequestAndSurvivesAFullDisk) {
  write_model("llama", {{kQuery, weight(DType::f32, 128, 128, true)}});
  fs::create_directory(scratch / "out");
  ASSERT_TRUE(says("compress in out", 0));
  scratch.write("out/model.onnx", "");
  EXPECT_TRUE(says("compress in out", 1, {"exists", "--force"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "compress in out --force", "ulimit -f 8"), 1, {"cannot write"}));
  EXPECT_EQ(scratch.list("out"), (Names{"config.json", "model.halftile", "model.onnx"}));
  EXPECT_TRUE(says("compress in out --force", 0));
  EXPECT_EQ(scratch.list("out"), (Names{"config.json", "model.halftile"}));
  EXPECT_EQ(scratch.list(), (Names{"in", "out"}));
}

TEST_F(Compress, LargeModelNeedsTheMemoryOfOneTensor) {
  const auto compress_zeros = [&](int count, std::int64_t rows) {
    RawTensors tensors;
    for (int i = 0; i < count; ++i) tensors[std::to_string(i)] = {"F32", {rows, 1024}, std::string(rows * 4096, '\0')};
    scratch.write("in", to_safetensors(tensors));
    return run_command(scratch, "compress in out --force --include '*'", "export OMP_NUM_THREADS=1 && ulimit -d 24000");
  };
  EXPECT_TRUE(ends_with(compress_zeros(64, 256), 0, {"64 tensors"}));
  EXPECT_TRUE(ends_with(compress_zeros(1, 8192), 1, {"out of host memory"}));
}

TEST_F(Compress, InspectTellsTheForms) {
  const auto forms = [&](const std::string& path) {
    const Json report = report_of(scratch, "inspect " + path);
    Names found;
    for (const Json& tensor : report.at("tensors")) {
      found.push_back(std::string(tensor.at("form")) + (tensor.at("linear") ? " linear" : "") +
                      (tensor.at("transposed") ? " transposed" : ""));
    }
    return found;
  };
  write_model("gpt2", {{"h.0.mlp.c_fc.weight", transposed(weight(DType::f32, 32, 16, true))},
                       {"h.0.mlp.c_proj.weight", weight(DType::f32, 32, 16, true)},
                       {"wte.\x1b\"", weight(DType::f32, 8, 8, false)}});
  EXPECT_EQ(forms("in"), (Names{"2:4 linear transposed", "dense linear transposed", "dense"}));
  EXPECT_EQ(forms("in/model.safetensors"), (Names{"2:4 transposed", "2:4", "dense"}));
  ASSERT_TRUE(says("compress in out", 0));
  EXPECT_EQ(forms("out"), (Names{"packed linear transposed", "dense linear transposed", "dense"}));
  EXPECT_TRUE(says("inspect out", 0, {"16x32", "wte.?\"", "1 packed"}));
}

TEST_F(Compress, InspectGroupsNumberedBlocksThatAreAlike) {
  RawTensors tensors{{"layers.01.norm", {"U8", {1}, "x"}}, {"layers.02.norm", {"U8", {1}, "x"}}};
  for (int i = 0; i < 12; ++i)
    tensors["layers." + std::to_string(i) + ".q_proj.weight"] = weight(DType::f32, 4, 8, i != 3);
  write_model("llama", tensors);
  const CommandResult grouped = run_command(scratch, "inspect in");
  EXPECT_TRUE(ends_with(grouped, 0,
                        {"layers.{0-2,4-11}.q_proj.weight", "1.4 kB", "layers.3.q_proj.weight", "layers.02.norm",
                         "14 tensors", "--all"}));
  EXPECT_EQ(grouped.out.find("layers.10."), std::string::npos);
  EXPECT_TRUE(says("inspect in --all", 0, {"layers.0.q_proj.weight", "layers.10.q_proj.weight"}));
  EXPECT_EQ(report_of(scratch, "inspect in").at("tensors").size(), 14);
}

}  // namespace
}  // namespace halftile::test
