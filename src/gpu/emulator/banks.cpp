#include "gpu/emulator/banks.hpp"

#include <algorithm>
#include <array>

namespace halftile::emulator::detail {

int Banks::phase(int lane, int bytes, bool load) const {
  // ds_read_b128 serves lanes 0-3 with 20-23, 4-7 with 16-19, 8-11 with 28-31 and 12-15 with 24-27, and so on from 32.
  if (architecture_ == Architecture::cdna3 && bytes == 16 && load) {
    return lane / 32 * 4 + (lane / 4 % 4 ^ lane / 16 % 2);
  }
  return lane / std::min(32, 128 / bytes);
}

void Banks::record(const SharedAccess& access, int lane, bool load) {
  const int bytes = std::min(access.alignment, 16);
  const Instruction instruction{access.site.file, access.site.line, bytes, load};
  for (int offset = access.offset; offset < access.offset + access.bytes; offset += bytes) {
    std::vector<int>& words = words_[{instruction, passes_[{instruction, lane}]++, phase(lane, bytes, load)}];
    for (int byte = 0; byte < bytes; byte += 4) words.push_back((offset + byte) / 4);
  }
}

void Banks::settle(Counts& counts) {
  for (auto& [key, words] : words_) {
    std::sort(words.begin(), words.end());
    words.erase(std::unique(words.begin(), words.end()), words.end());
    std::array<int, 32> demand{};
    for (const int word : words) ++demand[word % demand.size()];
    const int cycles = *std::max_element(demand.begin(), demand.end());
    counts.shared_cycles += cycles;
    counts.bank_conflicts += cycles - 1;
  }
  words_.clear();
  passes_.clear();
}

}  // namespace halftile::emulator::detail
