#include "ascend/emulator/memory.hpp"

#include <algorithm>

namespace halftile::ascend::emulated {
namespace {

struct SpaceInfo {
  const char* name;
  std::size_t bytes;
  std::size_t alignment;
};

// In the order of Space.
constexpr std::array<SpaceInfo, 6> kSpaces{{{"L1", kL1Bytes, kBlockBytes},
                                            {"L0A", kL0ABytes, 512},
                                            {"L0B", kL0BBytes, 512},
                                            {"L0C", kL0CBytes, 1024},
                                            {"UB", kUbBytes, kBlockBytes},
                                            {"global memory", 0, 2}}};

const SpaceInfo& info_of(Space space) { return kSpaces.at(static_cast<int>(space)); }

const char* verb(bool is_write) { return is_write ? " writes " : " reads "; }

}  // namespace

const char* name_of(int pipe) {
  constexpr std::array<const char*, kPipes> kNames{"S", "V", "M", "MTE1", "MTE2", "MTE3", "", "", "", "", "FIX"};
  return kNames.at(pipe % kPipes);
}

std::ostream& operator<<(std::ostream& stream, const Stamp& stamp) {
  const int block = stamp.pipe / kPipes / kCoresPerBlock;
  const int within = stamp.pipe / kPipes % kCoresPerBlock;
  stream << stamp.site << " (" << name_of(stamp.pipe) << " of ";
  return within == 0 ? stream << "cube core " << block << ')'
                     : stream << "vector core " << block << '.' << within - 1 << ')';
}

Memory::Memory(std::size_t cores, std::span<const Region> global) : buffers_(cores), global_(global) {
  for (std::size_t core = 0; core < cores; ++core) {
    for (std::size_t space = 0; space < buffers_[core].size(); ++space) {
      const bool has_it = (static_cast<Space>(space) == Space::ub) == (core % kCoresPerBlock != 0);
      // These bytes are NaN in every float type, so a result that depends on them shows it.
      if (has_it) buffers_[core][space].bytes.assign(kSpaces.at(space).bytes, std::byte{0xFF});
    }
  }
}

void* Memory::access(Space space, std::uintptr_t address, std::size_t bytes, bool is_write) {
  const SpaceInfo& info = info_of(space);
  const auto fits = [&](std::uintptr_t offset, std::size_t size) { return offset <= size && bytes <= size - offset; };
  if (address % info.alignment != 0) {
    report_bug(now_, verb(is_write), info.name, " at ", address, ", which is not aligned to ", info.alignment);
  }
  if (space == Space::global) {
    const auto holds = [&](const Region& region) {
      const std::uintptr_t offset = address - reinterpret_cast<std::uintptr_t>(region.data);
      return (region.is_writable || !is_write) && fits(offset, region.bytes) &&
             (region.pitch == 0 || fits(offset % region.pitch, region.line_bytes));
    };
    if (std::ranges::none_of(global_, holds)) {
      report_bug("overflow: ", now_, verb(is_write), "global memory outside the ", is_write ? "outputs" : "operands");
    }
    check_races(global_histories_, space, address, bytes, is_write);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  Buffer& buffer = buffers_[now_.pipe / kPipes].at(static_cast<int>(space));
  if (!fits(address, buffer.bytes.size())) {
    report_bug("overflow: ", now_, verb(is_write), bytes, " bytes at ", address, " in ", info.name,
               ", of which this core has ", buffer.bytes.size());
  }
  check_races(buffer.histories, space, address, bytes, is_write);
  return buffer.bytes.data() + address;
}

void Memory::check_races(Histories& histories, Space space, std::uintptr_t address, std::size_t bytes,
                         bool is_write) const {
  const auto split_at = [&](std::uintptr_t boundary) {
    const auto within = std::prev(histories.upper_bound(boundary));
    return within->first == boundary ? within : histories.emplace_hint(std::next(within), boundary, within->second);
  };
  const auto check = [&](const Stamp& earlier, bool wrote) {
    if (is_before(earlier, *clock_) || (earlier.pipe == now_.pipe && earlier.time == now_.time)) return;
    report_bug("race in ", info_of(space).name, " at ", address, ": ", now_, verb(is_write), "what ", earlier,
               " may still be ", wrote ? "writing" : "reading");
  };
  const auto begin = split_at(address);
  const auto end = split_at(address + bytes);
  for (auto each = begin; each != end; ++each) {
    auto& [write, reads] = each->second;
    check(write, true);
    if (is_write) {
      for (const Stamp& read : reads) check(read, false);
    } else {
      std::erase_if(reads, [&](const Stamp& read) { return read.pipe == now_.pipe; });
      reads.push_back(now_);
    }
  }
  if (!is_write || begin == end) return;
  histories.erase(std::next(begin), end);
  begin->second = {now_, {}};
}

}  // namespace halftile::ascend::emulated
