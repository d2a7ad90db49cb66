// The lane maps that the emulator computes from.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <tuple>

#include <gtest/gtest.h>

#include <halftile/kernel/arch/lane_map.hpp>

namespace halftile::kernel {
namespace {

/// The output of AMD's matrix instruction calculator, with one row for each element.
std::filesystem::path amd_tables() {
  const char* folder = std::getenv("HALFTILE_CDNA3_LAYOUTS");
  return folder != nullptr ? folder : HALFTILE_SOURCE_DIR "/../shared/cdna3-layouts";
}

/// Returns the number of elements in the table.
int compare_with_table(const LaneMap& map, const std::string& name) {
  std::ifstream table(amd_tables() / (name + ".csv"));
  std::string line;
  std::getline(table, line);
  int count = 0;
  for (; std::getline(table, line); ++count) {
    std::replace(line.begin(), line.end(), ',', ' ');
    char matrix = 0;
    int row = 0;
    int col = 0;
    LaneField want{};
    std::istringstream(line) >> matrix >> row >> col >> want.lane >> want.word >> want.bit;
    const LaneField got = (matrix == 'A' ? map.a : matrix == 'B' ? map.b : matrix == 'K' ? map.index : map.d)(row, col);
    EXPECT_EQ(std::tie(got.lane, got.word, got.bit), std::tie(want.lane, want.word, want.bit)) << name << ": " << line;
  }
  return count;
}

TEST(LaneMaps, MatchAmdsTablesElementByElement) {
  if (!std::filesystem::exists(amd_tables())) GTEST_SKIP() << "HALFTILE_CDNA3_LAYOUTS does not name AMD's tables";
  for (const LaneMap& map :
       {kMfma16, kMfma32, kSmfmac16, kSmfmac32, kByteMfma16, kByteMfma32, kByteSmfmac16, kByteSmfmac32}) {
    // A, B and D, and then the index or C.
    const int elements = map.m * map.k + map.k * map.n + map.m * map.n + map.m * (map.index ? map.k : map.n);
    EXPECT_EQ(compare_with_table(map, map.name), elements);
    if (map.bits == 8) continue;  // The tables are for int8 alone.
    EXPECT_EQ(compare_with_table(map, map.twin), elements);
  }
}

/// Whether the cells, each `bits` wide and `span` columns long, fill the first registers of every lane exactly.
bool fills_registers(const LaneMap& map, LaneMap::Locate locate, int rows, int cols, int span, int bits) {
  const int lane_bits = rows * cols / span * bits / map.lanes;
  std::set<int> taken;
  for (int i = 0; i < rows * cols; i += span) {
    const auto [lane, word, bit] = locate(i / cols, i % cols);
    const int first = 32 * word + bit;
    if (lane >= map.lanes || first >= lane_bits || first % bits != 0) return false;
    if (!taken.insert(lane * lane_bits + first).second) return false;
  }
  return true;
}

TEST(LaneMaps, GiveEachElementAPlaceOfItsOwn) {
  for (const LaneMap* map : kLaneMaps) {
    const bool sparse = map->index != nullptr;
    EXPECT_TRUE(fills_registers(*map, map->a, map->m, map->k, sparse ? 4 : 1, (sparse ? 2 : 1) * map->bits))
        << map->name;
    EXPECT_TRUE(fills_registers(*map, map->b, map->k, map->n, 1, map->bits)) << map->name;
    EXPECT_TRUE(fills_registers(*map, map->d, map->m, map->n, 1, 32)) << map->name;
  }
}

}  // namespace
}  // namespace halftile::kernel
