// Checkpoints as people have them, through the public reader and writer.
#include "support/files.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Kind = Error::Kind;
using Names = std::vector<std::string>;

std::string text_of(const Buffer& buffer) { return {reinterpret_cast<const char*>(buffer.data()), buffer.size()}; }

std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

/// Every tensor, with the sparse ones unpacked by the CPU's back end.
RawTensors read_all(const fs::path& path) {
  const CheckpointReader reader(path);
  RawTensors tensors;
  for (const TensorInfo& info : reader.tensors()) {
    Tensor tensor = reader.read(info.name);
    if (info.sparse) {
      const SparseMatrix matrix = compress(tensor.sparse_view());
      tensor.data = Buffer(matrix.rows() * matrix.cols() * size_of(matrix.dtype()));
      decompress(matrix, {tensor.data.data(), matrix.dtype(), matrix.rows(), matrix.cols()});
    }
    tensors[info.name] = {info.dtype, info.shape, text_of(tensor.data)};
  }
  return tensors;
}

RawTensors odd_tensors() {
  return {{"a flag", {"BOOL", {3}, std::string("\1\0\1", 3)}},
          {"b \"größe\" 重み\n", floats(DType::f32, {2, 1, 2}, {1, 2, 3, 4})},
          {"empty", {"F16", {0, 7}, ""}},
          {"f4", {"F4", {2, 3}, "abc"}},
          {"lone.bitmask", {"U8", {1}, "x"}},
          {"scalar", {"F64", {}, "12345678"}}};
}

SparseMatrix packed(const RawTensor& dense, DType dtype) {
  Buffer memory(dense.bytes.size());
  memory.copy_from(bytes_of(dense.bytes));
  return compress(ConstMatrixView{memory.data(), dtype, dense.shape[0], dense.shape[1]});
}

TEST(CheckpointReader, ReadsUnalignedEmptyScalarAndForeignTensors) {
  const Scratch scratch;
  scratch.write("f", to_safetensors(odd_tensors()));
  EXPECT_EQ(read_all(scratch / "f"), odd_tensors());
  const CheckpointReader reader(scratch / "f");
  EXPECT_TRUE(refuses([&] { (void)reader.read("absent"); }, Kind::value, {"absent"}));
  EXPECT_TRUE(refuses([&] { (void)reader.read("f4").dense_view(); }, Kind::type, {"f4", "F4"}));
  EXPECT_TRUE(refuses([&] { (void)reader.read("empty").sparse_view(); }, Kind::value, {"not sparse"}));
}

TEST(CheckpointReader, JoinsThePartsOfAWeightAcrossShards) {
  const Scratch scratch;
  write_shards(scratch, "m",
               {{{"p.compressed", floats(DType::bf16, {1, 6}, {1, 2, 3, 4, 5, 6})}},
                {{"p.bitmask", {"U8", {1, 2}, "\xc5\x09"}}},
                {{"p.shape", shape_part(1, 12)}}});
  const RawTensors want{{"p.weight", floats(DType::bf16, {1, 12}, {1, 0, 2, 0, 0, 0, 3, 4, 5, 0, 0, 6})}};
  EXPECT_EQ(read_all(scratch / "m"), want);
}

TEST(CheckpointReader, FollowsTheLinksOfAHuggingFaceCache) {
  const Scratch scratch;
  write_shards(scratch, "blobs", {odd_tensors()});
  fs::create_directories(scratch / "snapshots/main");
  for (const std::string& name : scratch.list("blobs")) {
    fs::create_symlink("../../blobs/" + name, scratch / "snapshots/main" / name);
  }
  EXPECT_EQ(read_all(scratch / "snapshots/main"), odd_tensors());
}

TEST(CheckpointReader, TakesConfigsAsEditorsAndPythonSaveThem) {
  const Scratch scratch;
  scratch.write("m/weights.safetensors", to_safetensors(odd_tensors()));
  scratch.write("m/._weights.safetensors", "left by macOS");
  for (const char* config :
       {"\xef\xbb\xbf{\r\n\t\"model_type\": \"bert\"\r\n}\r\n", R"({"limit": [NaN, -Infinity], "s": "\"{[\\"})",
        R"({"quantization_config": null})", R"({"quantization_config": {"sparsity_config": {}}})",
        R"({"compression_config": {"quant_method": "compressed-tensors", "sparsity_config": {"format": "dense"}}})"}) {
    scratch.write("m/config.json", config);
    EXPECT_EQ(read_all(scratch / "m"), odd_tensors()) << config;
  }
}

// One model, as `halftile compress` 0.1.0 wrote it and under halftile's own file names. Every release must open both,
// so they are never written again.
TEST(CheckpointReader, OpensTheModelsOfEarlierReleases) {
  const std::vector<TensorInfo> infos{{"größe", "I64", {}},
                                      {"plain.weight", "F16", {2, 8}, true},
                                      {"ragged", "BF16", {1, 5}, true},
                                      {"turned.weight", "F32", {2, 4}, true, true}};
  const RawTensors values{
      {"größe", {"I64", {}, "12345678"}},
      {"plain.weight", floats(DType::f16, {2, 8}, {0, 1, 0, 2, 3, 0, 0, 4, 0, 0, 0, 5, 0, 0, 0, 0})},
      {"ragged", floats(DType::bf16, {1, 5}, {-1, 2, 0, 0, 3})},
      {"turned.weight", floats(DType::f32, {2, 4}, {1, 0, 2, 0, 0, 3, 4, 0})}};
  for (const char* model : {HALFTILE_SOURCE_DIR "/tests/model-0.1.0", HALFTILE_SOURCE_DIR "/tests/model-halftile"}) {
    EXPECT_EQ(CheckpointReader(model).tensors(), infos);
    EXPECT_EQ(read_all(model), values);
  }
}

TEST(CheckpointWriter, WritesAlignedTensorsInAnyOrder) {
  const Scratch scratch;
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : odd_tensors()) infos.insert(infos.begin(), {name, tensor.dtype, tensor.shape});
  CheckpointWriter writer(scratch / "f", infos);
  for (const auto& [name, tensor] : odd_tensors()) writer.write(name, bytes_of(tensor.bytes));
  EXPECT_FALSE(fs::exists(scratch / "f"));
  writer.commit();
  EXPECT_EQ(from_safetensors(scratch.read("f")), odd_tensors());
}

TEST(CheckpointWriter, PadsARaggedWeightAndRecordsItsTrueShape) {
  const Scratch scratch;
  CheckpointWriter writer(scratch / "f", std::vector<TensorInfo>{{"p.weight", "F16", {1, 9}, true}});
  writer.write("p.weight", packed(floats(DType::f16, {1, 9}, {0, 1, 0, 2, 3, 0, 0, 4, 5}), DType::f16));
  writer.commit();
  const RawTensors want{{"p.compressed", floats(DType::f16, {1, 6}, {1, 2, 3, 4, 5, 0})},
                        {"p.bitmask", {"U8", {1, 2}, "\x9a\x03"}},
                        {"p.shape", shape_part(1, 9)}};
  EXPECT_EQ(from_safetensors(scratch.read("f")), want);
}

TEST(CheckpointWriter, LeavesNothingBehindAndReplacesOnlyOnRequest) {
  const Scratch scratch;
  const std::vector<TensorInfo> infos{{"t", "U8", {2}}};
  scratch.write("f", "old");
  EXPECT_TRUE(refuses([&] { CheckpointWriter(scratch / "f", infos); }, Kind::io, {"exists"}));
  EXPECT_TRUE(refuses([&] { CheckpointWriter(scratch / "no/f", infos); }, Kind::io, {"does not exist"}));
  {
    CheckpointWriter writer(scratch / "f", infos, {.overwrite = true});
    EXPECT_TRUE(refuses([&] { writer.write("t", bytes_of("abc")); }, Kind::value, {"needs 2 bytes"}));
    EXPECT_TRUE(refuses([&] { writer.write("u", bytes_of("ab")); }, Kind::value, {"not declared"}));
    EXPECT_TRUE(refuses([&] { writer.commit(); }, Kind::value, {"\"t\" has not been written"}));
  }
  EXPECT_EQ(scratch.list(), Names{"f"});
  EXPECT_EQ(scratch.read("f"), "old");

  CheckpointWriter late(scratch / "g", {});
  scratch.write("g", "came meanwhile");
  EXPECT_TRUE(refuses([&] { late.commit(); }, Kind::io, {"exists"}));
  CheckpointWriter(scratch / "f", {}, {.overwrite = true}).commit();
  EXPECT_TRUE(read_all(scratch / "f").empty());
}

TEST(CheckpointWriter, RefusesWhatCouldNotBeReadBack) {
  const Scratch scratch;
  const auto declaring = [&](const std::vector<TensorInfo>& infos) {
    return [&scratch, infos] { CheckpointWriter(scratch / "f", infos); };
  };
  const TensorInfo sparse{"p.weight", "F16", {1, 4}, true};
  EXPECT_TRUE(refuses(declaring({sparse, {"p.shape", "U8", {}}}), Kind::value, {"p.shape", "taken"}));
  EXPECT_TRUE(refuses(declaring({sparse, {"p.weight", "U8", {}}}), Kind::value, {"p.weight", "taken"}));
  EXPECT_TRUE(refuses(declaring({{"__metadata__", "U8", {}}}), Kind::value, {"taken"}));
  EXPECT_TRUE(refuses(declaring({{"\xff", "U8", {}}}), Kind::value, {"UTF-8"}));
  EXPECT_TRUE(refuses(declaring({{"t", "U8", {-1}}}), Kind::value, {"[-1]"}));
  EXPECT_TRUE(refuses(declaring({{"t", "I8", {1, 4}, true}}), Kind::type, {"I8"}));
  EXPECT_TRUE(scratch.list().empty());
}

TEST(CheckpointWriter, KeepsTheOldFileIfNamesWouldBeTakenForParts) {
  const Scratch scratch;
  scratch.write("f", "old");
  const SparseMatrix matrix = packed(weight(DType::f16, 1, 4, true), DType::f16);
  for (const Names& names : {Names{"p.weight_scale"}, Names{"p.row_offsets"}, Names{"g.shape", "g.bitmask"}}) {
    std::vector<TensorInfo> infos{{"p.weight", "F16", {1, 4}, true}};
    for (const std::string& name : names) infos.push_back({name, "U8", {0}});
    CheckpointWriter writer(scratch / "f", infos, {.overwrite = true});
    writer.write("p.weight", matrix);
    for (const std::string& name : names) writer.write(name, std::span<const std::byte>{});
    EXPECT_TRUE(refuses([&] { writer.commit(); }, Kind::value, {"could not be read back"})) << names.front();
    EXPECT_EQ(scratch.read("f"), "old");
  }
}

using SparseCheckpoint = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, SparseCheckpoint, every_device(), testing::PrintToStringParamName());

TEST_P(SparseCheckpoint, KeepsValuesNamesAndOrientation) {
  const Scratch scratch;
  for (const std::int64_t cols : {0, 1, 4, 17, 18, 19, 68, 132}) {
    const RawTensor dense = weight(DType::bf16, 21, cols, true);
    const SparseMatrix matrix = packed(dense, DType::bf16).to(device());
    const std::vector<TensorInfo> infos{{"a.weight", "BF16", {21, cols}, true, true}, {"w", "BF16", {21, cols}, true}};
    CheckpointWriter writer(scratch / "f", infos, {.overwrite = true});
    for (const TensorInfo& info : infos) writer.write(info.name, matrix);
    writer.commit();
    EXPECT_EQ(CheckpointReader(scratch / "f").tensors(), infos);
    EXPECT_EQ(read_all(scratch / "f"), (RawTensors{{"a.weight", dense}, {"w", dense}})) << cols;
  }
}

}  // namespace
}  // namespace halftile::test
