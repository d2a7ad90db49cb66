// Damaged, foreign and hostile files are named for what they are.
#include "support/files.hpp"
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Phrases = std::vector<std::string>;

void read_every_tensor(const fs::path& path) {
  const CheckpointReader reader(path);
  for (const TensorInfo& info : reader.tensors()) (void)reader.read(info.name);
}

RawTensors sparse_weight() {
  return {{"p.compressed", floats(DType::f16, {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8})},
          {"p.bitmask", {"U8", {2, 1}, {0x35, 0x35}}},
          {"p.shape", shape_part(2, 8)}};
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

class BadCheckpoint : public testing::Test {
 protected:
  [[nodiscard]] testing::AssertionResult refused(const fs::path& name, const Phrases& phrases,
                                                 Error::Kind kind = Error::Kind::value) const {
    return refuses([&] { read_every_tensor(scratch / name); }, kind, phrases);
  }

  [[nodiscard]] testing::AssertionResult file_refused(const std::string& content, const Phrases& phrases) const {
    scratch.write("f", content);
    return refused("f", phrases);
  }

  [[nodiscard]] testing::AssertionResult entries_refused(const std::string& entries, const Phrases& phrases) const {
    return file_refused(with_header('{' + entries + '}', "1234"), phrases);
  }

  [[nodiscard]] testing::AssertionResult part_refused(const std::string& name, const RawTensor& part,
                                                      const Phrases& phrases) const {
    RawTensors tensors = sparse_weight();
    tensors[name] = part;
    return file_refused(to_safetensors(tensors), phrases);
  }

  [[nodiscard]] testing::AssertionResult json_refused(const char* name, const std::string& text,
                                                      const Phrases& phrases) const {
    write_shards(scratch, "m", {sparse_weight()});
    scratch.write(fs::path("m") / name, text);
    return refused("m", phrases);
  }

  Scratch scratch;
};

TEST_F(BadCheckpoint, OtherFormats) {
  const std::string lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 90868376\n";
  EXPECT_TRUE(file_refused(lfs, {"Git LFS", "git lfs pull"}));
  EXPECT_TRUE(file_refused(std::string("GGUF\3\0\0\0", 8) + std::string(40, '\0'), {"GGUF"}));
  // With 123 tensors, its count looks like the brace that opens a header.
  EXPECT_TRUE(file_refused(std::string("GGUF\3\0\0\0{", 9) + std::string(40, '\0'), {"GGUF", "safetensors model"}));
  EXPECT_TRUE(file_refused(R"({"rope":{"factor": 2}})", {"JSON, not safetensors"}));
  EXPECT_TRUE(file_refused("\x80\x02\x8a\x0a" + std::string(40, 'x'), {"PyTorch pickle"}));
  EXPECT_TRUE(file_refused("<!doctype html><title>Sign in</title>", {"web page"}));
  EXPECT_TRUE(file_refused(std::string(100, '\0'), {"not a safetensors file"}));
  scratch.write("old/pytorch_model.bin", "PK\3\4" + std::string(40, 'x'));
  EXPECT_TRUE(refused("old", {"pytorch_model.bin", "PyTorch pickle"}));
  EXPECT_TRUE(refused("absent", {"absent", "No such file"}, Error::Kind::io));
}

TEST_F(BadCheckpoint, TruncatedAnywhere) {
  const std::string whole = to_safetensors(sparse_weight());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    ASSERT_TRUE(file_refused(whole.substr(0, size), {"truncated", "download"})) << size;
  }
}

TEST_F(BadCheckpoint, WrongHeaders) {
  const std::string good = entry("a", "U8", "4", "0,4");
  EXPECT_TRUE(entries_refused(entry("a", "U8", "3", "0,3"), {"belong to no tensor"}));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "3", "1,4"), {"\"a\"", "gap"}));
  EXPECT_TRUE(entries_refused(good + ',' + entry("b", "U8", "2", "2,4"), {"\"b\"", "overlaps"}));
  EXPECT_TRUE(entries_refused(good + ',' + entry("a", "F32", "1", "0,4"), {"twice"}));
  EXPECT_TRUE(entries_refused(entry("a", "F16", "4", "0,4"), {"\"a\"", "8 bytes"}));
  EXPECT_TRUE(entries_refused(entry("a", "Q4", "4", "0,4"), {"\"a\"", "Q4"}));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "4611686018427387905,4", "0,4"), {"\"a\"", "cannot be"}));
  for (const char* size : {"-4", "4.0", "\"4\"", "18446744073709551615"}) {
    EXPECT_TRUE(entries_refused(entry("a", "U8", size, "0,4"), {"\"a\"", "shape"})) << size;
  }
  EXPECT_TRUE(entries_refused(R"("a":7)", {"\"a\"", "dtype"}));
  EXPECT_TRUE(entries_refused(good + R"(,"__metadata__":{"n":1})", {"__metadata__"}));
  EXPECT_TRUE(entries_refused(good + ',', {"damaged JSON"}));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "4", "NaN,4"), {"damaged JSON"}));
}

TEST_F(BadCheckpoint, Limits) {
  EXPECT_TRUE(file_refused(std::string("\1\xe1\xf5\5\0\0\0\0{}", 10), {"100000001", "limit of 100000000"}));
  EXPECT_TRUE(entries_refused("\"a\":" + std::string(100000, '['), {"limit of 64"}));
  EXPECT_TRUE(entries_refused("\"a\":[" + std::string(2000001, ','), {"limit of 2000000"}));
}

TEST_F(BadCheckpoint, MismatchedParts) {
  EXPECT_TRUE(part_refused("p.bitmask", {"U8", {1, 2}, "\x35\x35"}, {"p.bitmask", "must be U8 [2, 1]"}));
  EXPECT_TRUE(part_refused("p.bitmask", {"U8", {2, 1}, "\x35\x75"}, {"p.weight", "row 1, columns 4 to 7"}));
  EXPECT_TRUE(part_refused("p.bitmask", {"U8", {2, 1}, "\x31\x35"}, {"p.weight", "row 0, columns 0 to 3"}));
  EXPECT_TRUE(part_refused("p.shape", shape_part(2, 16), {"p.compressed", "[2, 8]"}));
  EXPECT_TRUE(part_refused("p.shape", shape_part(2, 5), {"p.weight", "columns 4 to 4"}));  // A value in the padding.
  EXPECT_TRUE(part_refused("p.shape", shape_part(2, INT64_MAX), {"p.weight", "cannot be"}));
  EXPECT_TRUE(part_refused("p.shape", {"U8", {2}, "\2\x08"}, {"p.shape", "I64"}));
  EXPECT_TRUE(part_refused("p.weight", weight(DType::f16, 2, 8, true), {"p.weight", "twice"}));
  RawTensors tensors = sparse_weight();
  tensors.erase("p.bitmask");
  EXPECT_TRUE(file_refused(to_safetensors(tensors), {"lacks", "p.bitmask"}));
}

TEST_F(BadCheckpoint, Quantised) {
  const auto config_refused = [&](const std::string& members, const Phrases& phrases) {
    return json_refused("config.json", R"({"quantization_config": {)" + members + "}}", phrases);
  };
  EXPECT_TRUE(part_refused("p.compressed", {"F8_E4M3", {2, 4}, "12345678"}, {"p.weight", "quantised", "F8_E4M3"}));
  EXPECT_TRUE(part_refused("p.weight_scale", floats(DType::f32, {}, {2}), {"p.weight", "quantised"}));
  EXPECT_TRUE(config_refused(R"("quant_method": "gptq")", {"gptq", "unquantised"}));
  EXPECT_TRUE(config_refused(
      R"("quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": {"group_0": {}})",
      {"int-quantized", "unquantised"}));
  EXPECT_TRUE(config_refused(R"("sparsity_config": {"format": "marlin-24"})", {"\"marlin-24\""}));
  EXPECT_TRUE(json_refused("config.json", R"({"text_config": {"model_type": "x", "quantization_config": {"bits": 4}}})",
                           {"use the unquantised model"}));
}

TEST_F(BadCheckpoint, WrongFolders) {
  constexpr const char* kIndex = "model.safetensors.index.json";
  const auto index_of = [](const std::string& shard) { return R"({"weight_map": {"q": ")" + shard + "\"}}"; };
  scratch.write("outside", to_safetensors({{"q", {"U8", {1}, "x"}}}));
  for (const std::string& shard : Phrases{"../outside", "sub/../../outside", scratch / "outside"}) {
    EXPECT_TRUE(json_refused(kIndex, index_of(shard), {"outside the model's folder"})) << shard;
  }
  EXPECT_TRUE(json_refused(kIndex, index_of("part-0.safetensors"), {"part-0.safetensors", "lacks the tensor \"q\""}));
  EXPECT_TRUE(json_refused(kIndex, index_of(std::string(5000, 'x')), {"\"q\"", "limit of 4096"}));
  EXPECT_TRUE(json_refused(kIndex, "{}", {kIndex, "weight_map"}));
  EXPECT_TRUE(json_refused("config.json", "{\n\"a\": 1,\n}", {"config.json", "line 3"}));
  EXPECT_TRUE(json_refused("config.json", std::string("\xff\xfe{\0}\0", 6), {"config.json", "UTF-8"}));

  write_shards(scratch, "two", {sparse_weight(), sparse_weight()});
  scratch.write(fs::path("two") / kIndex,
                R"({"weight_map": {"p.shape": "part-0.safetensors", "p.bitmask": "part-1.safetensors"}})");
  EXPECT_TRUE(refused("two", {"is also in part-0.safetensors"}));
  fs::remove(scratch / "two" / kIndex);
  EXPECT_TRUE(refused("two", {kIndex, "missing"}));
  write_shards(scratch, "gap", {sparse_weight(), {{"q", {"U8", {1}, "x"}}}});
  fs::remove(scratch / "gap/part-1.safetensors");
  EXPECT_TRUE(refused("gap", {"part-1.safetensors", "No such file"}, Error::Kind::io));
}

TEST_F(BadCheckpoint, MutationsAreReadOrRefused) {
  constexpr std::string_view kLetters = "0123456789-.e\"\\{}[],: \xff";
  write_shards(scratch, "m", {sparse_weight()});
  scratch.write("m/config.json", R"({"model_type": "gpt2", "quantization_config": {"sparsity_config": {}}})");
  const std::uint64_t seed = setting("HALFTILE_TEST_SEED", 1);
  for (const std::string& name : scratch.list("m")) {
    const std::string whole = scratch.read("m/" + name);
    int refusals = 0;
    for (std::uint64_t trial = 0; trial < 500; ++trial) {
      std::string content = whole;
      for (std::uint64_t edit = 0; edit <= trial % 3; ++edit) {
        const std::uint64_t bits = hash(seed, trial, edit);
        content[bits % content.size()] = kLetters[(bits >> 32) % kLetters.size()];
      }
      scratch.write("m/" + name, content);
      try {
        read_every_tensor(scratch / "m");
      } catch (const Error&) {  // Any other exception fails the test.
        ++refusals;
      }
    }
    EXPECT_GT(refusals, 100) << name;
    scratch.write("m/" + name, whole);
  }
}

}  // namespace
}  // namespace halftile::test
