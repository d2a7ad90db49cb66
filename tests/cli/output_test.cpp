// What `compress` and `decompress` name their files, and what they do to those that are there.
#include <sys/stat.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "support/command.hpp"

namespace halftile::test {
namespace {

constexpr const char* kQueryWeight = "model.layers.0.self_attn.q_proj.weight";

class Output : public testing::Test {
 protected:
  Output() {
    scratch.write("in/config.json", R"({"model_type": "llama"})");
    scratch.write("in/model.safetensors", to_safetensors(model));
  }

  /// Each file holds its own name.
  void add(const std::string& folder, const Names& files) const {
    for (const std::string& file : files) scratch.write(fs::path(folder) / file, file);
  }

  [[nodiscard]] bool holds(const std::string& folder, const Names& files) const {
    return std::ranges::all_of(files,
                               [&](const std::string& file) { return scratch.read(fs::path(folder) / file) == file; });
  }

  [[nodiscard]] testing::AssertionResult says(const std::string& arguments, int status, const Names& phrases = {},
                                              const std::string& setup = "umask 022") const {
    return ends_with(run_command(scratch, arguments, setup), status, phrases);
  }

  [[nodiscard]] struct stat status_of(const char* name) const {
    struct stat status {};
    EXPECT_EQ(stat((scratch / name).c_str(), &status), 0) << name;
    return status;
  }

  [[nodiscard]] mode_t mode_of(const char* name) const { return status_of(name).st_mode & 0777; }
  void set_mode(const char* name, mode_t mode) const { fs::permissions(scratch / name, fs::perms(mode)); }

  const RawTensors model{{kQueryWeight, weight(DType::f16, 4, 8, true)}};
  Scratch scratch;
};

Names sorted(Names names) {
  std::ranges::sort(names);
  return names;
}

TEST_F(Output, AFolderOfTheFirstReleaseIsUpgraded) {
  fs::copy(HALFTILE_SOURCE_DIR "/tests/model-0.1.0", scratch / "old");
  ASSERT_TRUE(says("compress old new", 0, {"Packed already: 3"}));
  EXPECT_EQ(scratch.list("new"), (Names{"config.json", "model-00001-of-00002.halftile", "model-00002-of-00002.halftile",
                                        "model.halftile.json"}));
  EXPECT_EQ(scratch.read("new/config.json").find("compressed-tensors"), std::string::npos);
  ASSERT_TRUE(says("decompress old from-old", 0));
  ASSERT_TRUE(says("decompress new from-new", 0));
  ASSERT_EQ(scratch.list("from-new"), scratch.list("old"));
  for (const std::string& name : scratch.list("old")) {
    EXPECT_EQ(scratch.read("from-new/" + name), scratch.read("from-old/" + name)) << name;
  }
}

TEST_F(Output, AnotherLibrarysNameForTheWeightsComesBack) {
  fs::rename(scratch / "in/model.safetensors", scratch / "in/diffusion_pytorch_model.safetensors");
  add("in", {"diffusion_pytorch_model.bin"});
  ASSERT_TRUE(says("compress in out", 0));
  EXPECT_EQ(scratch.list("out"), (Names{"config.json", "model.halftile"}));
  ASSERT_TRUE(says("compress out again", 0));
  ASSERT_TRUE(says("decompress again back", 0));
  EXPECT_EQ(scratch.list("back"), (Names{"config.json", "diffusion_pytorch_model.safetensors"}));
  fs::copy(scratch / "back/diffusion_pytorch_model.safetensors", scratch / "out");
  EXPECT_TRUE(says("inspect out", 1, {"two models"}));
}

TEST_F(Output, NoConfigKeepsDescribingTheOldStorage) {
  fs::rename(scratch / "in/model.safetensors", scratch / "in/tuned.safetensors");
  scratch.write("in/model.safetensors", to_safetensors({{kQueryWeight, weight(DType::f16, 4, 8, false)}}));
  scratch.write("in/config.json", R"({"transformers_weights": "tuned.safetensors", "a": {"compression_config": 1},
"decoder": {"quantization_config": {"quant_method": "compressed-tensors"}, "model_type": "gpt2", "b": NaN}})");
  ASSERT_TRUE(says("decompress in out", 0));
  EXPECT_EQ(scratch.read("out/config.json"), R"({ "a": {"compression_config": 1},
"decoder": { "model_type": "gpt2", "b": NaN}})");
  EXPECT_EQ(from_safetensors(scratch.read("out/model.safetensors")), model);
}

TEST_F(Output, APackedFileNeverTakesTheDenseNameInAModelFolder) {
  add("out", {"config.json"});
  for (const std::string name : {"model.safetensors", "model-00001-of-00002.safetensors"}) {
    EXPECT_TRUE(says("compress in/model.safetensors --include '*' out/" + name, 1, {"take it for dense"}));
  }
  EXPECT_TRUE(says("compress in/model.safetensors --include '*' out/model-24.safetensors", 0));
  EXPECT_TRUE(says("decompress out/model-24.safetensors out/model.safetensors", 0));
}

TEST_F(Output, OnlyCopiesOfTheseWeightsAreLeftOut) {
  Names copies{"model.onnx",
               "model.onnx.data",
               "model.safetensors.index.fp16.json",
               "decoder_model_merged.onnx",
               "model.fp16-00001-of-00002.safetensors",
               "pytorch_model.bin.index.json",
               "tf_model.h5",
               "in-Q4_K_M.gguf",
               "model.Q8_0.gguf",
               "onnx/model_qint8_avx512_vnni.onnx",
               "openvino/openvino_model.xml",
               "coreml/fill-mask/float32_model.mlpackage/Manifest.json"};
  const Names others{"speaker_encoder.onnx", "onnx/vocoder.onnx",        "vocoder-f16.gguf",
                     "vad.tflite",           "model_head.pkl",           "model_vad.onnx",
                     "model_1.onnx",         "training_args.bin",        "value_head.safetensors",
                     "coreml/notes.txt",     "2_Dense/model.safetensors"};
  add("in", copies);
  add("in", others);
  scratch.write("in/model.fp16.safetensors", to_safetensors(model));
  copies.emplace_back("model.fp16.safetensors");
  scratch.write("in/model.vision.safetensors", to_safetensors({{"patches", {"U8", {1}, "x"}}}));
  EXPECT_EQ(sorted(report_of(scratch, "compress in out").at("left_out_files")), sorted(copies));
  EXPECT_TRUE(holds("out", others));
  EXPECT_EQ(scratch.read("out/model.vision.safetensors"), scratch.read("in/model.vision.safetensors"));
}

TEST_F(Output, ForceRemovesOldWeightsAndNothingElse) {
  const Names own{
      "thesis.tex",       ".git/HEAD", "notes.safetensors", "speaker_encoder.onnx", "original/model.safetensors",
      "2_Dense/notes.txt"};
  const Names stale{"model.fp16.safetensors", "onnx/model.onnx", "part-0.safetensors", "pytorch_model.bin"};
  add("in", {"2_Dense/config.json"});
  add("out", own);
  add("out", stale);
  add("out", {"2_Dense/config.json", "config.json"});
  scratch.write("out/model.safetensors.index.json",
                R"({"weight_map": {"a": "part-0.safetensors", "b": "thesis.tex"}})");
  EXPECT_TRUE(says("compress in out", 1, {"not empty", "--force"}));
  const Json plan = report_of(scratch, "compress in out --force --dry-run");
  EXPECT_TRUE(holds("out", stale));

  const Json report = report_of(scratch, "compress in out --force");
  EXPECT_TRUE(holds("out", own));
  Names removed = stale;
  removed.emplace_back("model.safetensors.index.json");
  for (const std::string& name : removed) EXPECT_FALSE(fs::exists(scratch / "out" / name)) << name;
  EXPECT_EQ(Names(report.at("removed_files")), sorted(removed));
  EXPECT_EQ(Names(report.at("replaced_files")), (Names{"2_Dense/config.json", "config.json"}));
  EXPECT_EQ(plan.at("removed_files"), report.at("removed_files"));

  ASSERT_TRUE(
      says("decompress in out --force", 0, {"Removed from the output, as old weights: model.halftile.", "Kept"}));
  EXPECT_TRUE(holds("out", own));
  EXPECT_TRUE(says("inspect out", 0, {"0 packed"}));
}

TEST_F(Output, AnExportWithoutItsModelIsNotStale) {
  const Names exports{"model.gguf", "onnx/model.onnx"};
  add("out", exports);
  ASSERT_TRUE(says("compress in out --force", 0));
  EXPECT_TRUE(holds("out", exports));
}

TEST_F(Output, ACopyThatTheInputLinksToIsNotRemoved) {
  add("out", {"pytorch_model.bin"});
  fs::create_symlink("../out/pytorch_model.bin", scratch / "in/pytorch_model.bin");
  EXPECT_TRUE(says("compress in out --force", 1, {"never changed"}));
}

TEST_F(Output, WhatWouldChangeTheNewModelIsInTheWay) {
  add("out", {"adapter_config.json"});
  EXPECT_TRUE(says("compress in out --force", 1, {"adapter_config.json", "move it away"}));
  add("other", {"config.json"});
  fs::remove(scratch / "in/config.json");
  EXPECT_TRUE(says("decompress in other --force", 1, {"config.json", "move it away"}));
  EXPECT_EQ(scratch.list("out"), Names{"adapter_config.json"});
  EXPECT_EQ(scratch.list("other"), Names{"config.json"});
}

TEST_F(Output, ForceNeverReplacesAFolderOrWritesThroughALink) {
  scratch.write("in/sub/notes", "new");
  add("elsewhere", {"notes", "model.onnx"});
  add("out", {"model.halftile/thesis"});
  EXPECT_TRUE(says("compress in out --force", 1, {"a folder \"model.halftile\""}));
  fs::remove_all(scratch / "out/model.halftile");
  for (const char* link : {"out/sub", "out/onnx"}) fs::create_directory_symlink("../elsewhere", scratch / link);
  EXPECT_TRUE(says("compress in out --force", 1, {"link \"sub\""}));
  fs::remove(scratch / "out/sub");
  fs::create_symlink("../elsewhere/notes", scratch / "out/config.json");
  EXPECT_TRUE(says("compress in out --force", 0));
  EXPECT_TRUE(holds("elsewhere", {"notes", "model.onnx"}));
}

TEST_F(Output, AnExistingFolderIsFilledInPlace) {
  fs::create_directories(scratch / "mounted/lost+found");
  fs::create_directory(scratch / "empty");
  for (const char* folder : {"mounted", "empty"}) {
    set_mode(folder, 0710);
    const ino_t inode = status_of(folder).st_ino;
    const auto parent_changed = fs::last_write_time(scratch / "");
    ASSERT_TRUE(says("compress ../in .", 0, {}, std::string("cd ") + folder));
    ASSERT_TRUE(says(std::string("compress in --force ") + folder, 0));
    EXPECT_EQ(status_of(folder).st_ino, inode);
    EXPECT_EQ(mode_of(folder), 0710);
    // A mount point's parent is another file system, from which nothing could be renamed.
    EXPECT_TRUE(fs::last_write_time(scratch / "") == parent_changed);
  }
  EXPECT_EQ(scratch.list("empty"), (Names{"config.json", "model.halftile"}));
  EXPECT_EQ(scratch.list("mounted"), (Names{"config.json", "lost+found", "model.halftile"}));
}

TEST_F(Output, IsNoMoreReadableThanTheInput) {
  add("in", {"private/key", "vocab.txt"});
  set_mode("in", 0750);
  set_mode("in/model.safetensors", 0600);
  set_mode("in/config.json", 0640);
  set_mode("in/vocab.txt", 0644);
  set_mode("in/private", 0700);
  ASSERT_TRUE(says("compress in out", 0));
  EXPECT_EQ(mode_of("out"), 0750);
  EXPECT_EQ(mode_of("out/model.halftile"), 0600);
  EXPECT_EQ(mode_of("out/config.json"), 0640);
  EXPECT_EQ(mode_of("out/vocab.txt"), 0644);
  EXPECT_EQ(mode_of("out/private"), 0700);
  ASSERT_TRUE(says("decompress in/model.safetensors file", 0));
  EXPECT_EQ(mode_of("file"), 0600);

  fs::create_directory(scratch / "public");
  set_mode("public", 0755);
  ASSERT_TRUE(says("compress in public", 0));
  EXPECT_EQ(mode_of("public/vocab.txt"), 0640);
  EXPECT_EQ(mode_of("public/private"), 0700);
}

}  // namespace
}  // namespace halftile::test
