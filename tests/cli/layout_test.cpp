// halftile layout
#include <nlohmann/json.hpp>

#include "support/command.hpp"

namespace halftile::test {
namespace {

const std::string kSparse = "layout v_smfmac_f32_16x16x32_bf16";

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

Json element(int row, int col, int lane, int word, int bit, int bits) {
  return {{"row", row}, {"col", col}, {"lane", lane}, {"register", word}, {"bit", bit}, {"bits", bits}};
}

TEST(LayoutCommand, GivesThePlaceOfEachElement) {
  const Scratch scratch;
  const Json operands = report_of(scratch, kSparse)["operands"];
  EXPECT_EQ(operands["A"][1 * 32 + 13], element(1, 13, 17, 1, 0, 32));
  EXPECT_EQ(operands["index"][1 * 32 + 13], element(1, 13, 17, 0, 4, 4));
  EXPECT_EQ(operands["B"][23 * 16 + 1], element(23, 1, 33, 3, 16, 16));
  EXPECT_EQ(operands["D"][14 * 16 + 1], element(14, 1, 49, 2, 0, 32));

  const std::string text = run_command(scratch, kSparse).out;
  for (const char* cell : {" 17:b4-7", " 33:v3.hi", " 49:v2 "}) EXPECT_EQ(occurrences(text, cell), 1) << cell;
}

TEST(LayoutCommand, GivesTheBytesOfEightBitInstructions) {
  const Scratch scratch;
  const std::string command = "layout v_smfmac_f32_16x16x64_fp8_fp8";
  const Json operands = report_of(scratch, command)["operands"];
  EXPECT_EQ(operands["A"][1 * 64 + 29], element(1, 29, 17, 1, 16, 16));
  EXPECT_EQ(operands["index"][1 * 64 + 29], element(1, 29, 17, 0, 12, 4));
  EXPECT_EQ(operands["B"][45 * 16 + 1], element(45, 1, 33, 3, 8, 8));

  const std::string text = run_command(scratch, command).out;
  for (const char* cell : {" 17:v1.hi", " 17:b12-15", " 33:v3.b1"}) EXPECT_EQ(occurrences(text, cell), 1) << cell;
}

TEST(LayoutCommand, DrawsACellForEachPlaceOfEachListedInstruction) {
  const Scratch scratch;
  const Names names = report_of(scratch, "layout")["instructions"];
  EXPECT_EQ(names.size(), 24);
  for (const std::string& name : names) {
    const Json report = report_of(scratch, "layout " + name + " --svg map.svg");
    const int m = report["m"];
    const int n = report["n"];
    const int k = report["k"];
    const int a_cells = report["operands"].contains("index") ? 2 * m * k / 4 : m * k;
    EXPECT_EQ(occurrences(scratch.read("map.svg"), "class='lane'"), a_cells + k * n + m * n) << name;
  }
}

TEST(LayoutCommand, DrewThePictureInTheDocs) {
  const Scratch scratch;
  report_of(scratch, "layout v_smfmac_f32_16x16x32_f16 --svg map.svg");
  EXPECT_TRUE(scratch.read("map.svg") == scratch.read(HALFTILE_SOURCE_DIR "/docs/smfmac.svg"));
}

TEST(LayoutCommand, SaysWhatIsWrong) {
  const Scratch scratch;
  EXPECT_TRUE(ends_with(run_command(scratch, "layout wmma"), 2, {"wmma", "v_mfma_f32_32x32x8_f16"}));
  EXPECT_TRUE(ends_with(run_command(scratch, kSparse + " --svg absent/map.svg"), 1, {"absent/map.svg", "No such"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "layout --svg map.svg"), 1, {"needs an instruction"}));
}

}  // namespace
}  // namespace halftile::test
