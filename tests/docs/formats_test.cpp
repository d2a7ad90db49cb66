// The manual's table of formats, against the back ends' own tables.
#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::test {
namespace {

/// Products, each spelled as "2:4 f16 x dense f32".
using Products = std::set<std::string>;

std::string spell(const detail::Formats& formats) {
  const auto one = [](detail::Format format) {
    return detail::concat(format.sparsity == detail::Sparsity::dense ? "dense " : "2:4 ", name(format.element));
  };
  return one(formats.a) + " x " + one(formats.b);
}

/// The parts of `text` between separators, without their spaces and backquotes.
std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    std::erase_if(part, [](char letter) { return letter == ' ' || letter == '`'; });
    parts.push_back(part);
  }
  return parts;
}

/// What the manual promises for one kind of device, such as "cuda".
Products documented(const std::string& kind) {
  std::ifstream page(HALFTILE_SOURCE_DIR "/docs/cpp.md");
  std::string line;
  while (std::getline(page, line) && line != "| A, or the weight | A's form | B, or the activations | Devices |")
    continue;
  std::getline(page, line);  // The rule under the heading.
  Products products;
  while (std::getline(page, line) && line.starts_with('|')) {
    const std::vector<std::string> cells = split(line.substr(1), '|');
    if (std::ranges::count(split(cells.at(3), ','), kind) == 0) continue;
    for (const std::string& a : split(cells.at(0), ',')) {
      for (const std::string& form : split(cells.at(1), ',')) {
        for (const std::string& b : split(cells.at(2), ','))
          products.insert(detail::concat(form, " ", a, " x dense ", b));
      }
    }
  }
  return products;
}

TEST(Manual, ListsTheFormatsOfEachDevicePresent) {
  for (const Device device : devices()) {
    Products built;
    for (const detail::KernelRow& row : detail::backend(device).multiplier->table()) {
      built.insert(spell(row.formats));
    }
    const std::string kind = name(device) == "emulator:ascend" ? name(device) : split(name(device), ':').front();
    EXPECT_EQ(documented(kind), built) << name(device);
  }
}

TEST(Manual, ListsTheFormatsOfGpusThatAreAbsent) {
  Products built;
  for (const detail::Formats& formats : gpu::kGpuFormats) built.insert(spell(formats));
  for (const detail::Formats& formats : gpu::kQuantizedGpuFormats) built.insert(spell(formats));
  EXPECT_EQ(documented("cuda"), built);
  EXPECT_EQ(documented("hip"), built);
}

}  // namespace
}  // namespace halftile::test
