// What the commands do with files that they must refuse.
#include "support/command.hpp"

namespace halftile::test {
namespace {

TEST(BadFiles, AMismatchedBitmaskIsNamedByEveryCommand) {
  const Scratch scratch;
  for (const RawTensor& bitmask : {RawTensor{"U8", {1, 2}, "\3\3"}, RawTensor{"U8", {1, 1}, "\7"}}) {
    scratch.write("in", to_safetensors({{"p.compressed", floats(DType::f16, {1, 2}, {1, 2})},
                                        {"p.bitmask", bitmask},
                                        {"p.shape", shape_part(1, 4)}}));
    for (const char* command : {"inspect in", "compress in out", "decompress in out", "bench in --device cpu"}) {
      EXPECT_TRUE(ends_with(run_command(scratch, command), 1, {"p.weight", "bitmask"})) << command;
    }
    EXPECT_EQ(scratch.list(), Names{"in"});
  }
}

/// The largest JSON that is read, which passes another limit only at its end.
std::string json_ending_in(const std::string& end) {
  std::string text = R"({"a":")";
  text.resize(100'000'000 - end.size() - 2, 'x');
  return text + "\"," + end;
}

// "Large" keeps it from AddressSanitizer, which itself needs more than the cap.
TEST(BadFiles, LargeJsonIsRefusedInLittleTimeAndMemory) {
  const auto refused = [](const char* name, const std::string& json, std::uintmax_t bytes, const char* limit) {
    const Scratch scratch;
    const fs::path file = fs::path("m") / name;
    scratch.write(file, file.extension() == ".json" ? json : with_header(json, ""));
    if (bytes != 0) fs::resize_file(scratch / file, bytes);
    return ends_with(run_command(scratch, "inspect m", "ulimit -t 5 && ulimit -d 262144"), 1, {name, limit});
  };
  std::string members;
  for (int i = 0; i < 2'000'000; ++i) members += R"("b":0,)";
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "config.json"}) {
    EXPECT_TRUE(refused(name, json_ending_in("\"b\":" + std::string(64, '[')), 0, "limit of 64"));
    EXPECT_TRUE(refused(name, json_ending_in(members), 0, "limit of 2000000"));
    EXPECT_TRUE(refused(name, json_ending_in("") + ' ', std::uintmax_t{1} << 32, "limit of 100000000"));
  }
}

}  // namespace
}  // namespace halftile::test
