// Launches, and the calls that a GPU thread makes.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "gpu/emulator/block.hpp"
#include "gpu/emulator/bug.hpp"
#include "host/standard_floats.hpp"

namespace halftile::emulator {
namespace {

struct Observer {
  Counts* counts = nullptr;
  std::uint64_t seed = 0;
};

thread_local Observer observer;

}  // namespace

Counts observe(const std::function<void()>& calls, std::uint64_t seed) {
  Counts counts;
  const Observer outer = std::exchange(observer, {&counts, seed});
  try {
    calls();
  } catch (...) {
    observer = outer;
    throw;
  }
  observer = outer;
  return counts;
}

namespace detail {
namespace {

constexpr int kChunkBytes = 16;

void check_range(const char* what, int value, int least, int most) {
  if (value >= least && value <= most) return;
  halftile::detail::fail(Error::Kind::device, "a kernel could not be launched: it has ", value, " ", what,
                         ", but the device takes ", least, " to ", most);
}

void check_chunk(const void* from, int bytes, Site site) {
  if (bytes >= 0 && bytes <= kChunkBytes && reinterpret_cast<std::uintptr_t>(from) % kChunkBytes == 0) return;
  report_bug("at ", site, ", thread ", thread_index(), " of block ", block_index(), " loads ", bytes, " bytes from ",
             from, ", which is not within one aligned chunk of ", kChunkBytes);
}

}  // namespace

void launch(const Launch& launch) {
  check_range("threads in a block", launch.threads, 1, 1024);
  const std::int64_t most_threads = launch.architecture == Architecture::cdna3 ? UINT32_MAX : INT64_MAX;
  check_range("blocks", launch.blocks, 1,
              static_cast<int>(std::min<std::int64_t>(most_threads / launch.threads, INT32_MAX)));
  check_range("bytes of shared memory", launch.shared_bytes, 0,
              (launch.architecture == Architecture::cdna3 ? 64 : 163) * 1024);
  Grid grid{launch, observer.counts, std::mt19937_64(observer.seed), std::vector<int>(launch.blocks)};
  std::iota(grid.blocks_to_run.begin(), grid.blocks_to_run.end(), 0);
  std::shuffle(grid.blocks_to_run.begin(), grid.blocks_to_run.end(), grid.random);
  const halftile::detail::StandardFloats floats;
  Block(grid).run_all();
}

int thread_index() { return Block::current().thread_index(); }
int block_index() { return Block::current().index(); }
int block_count() { return Block::current().grid().launch.blocks; }

void barrier(Site site) { Block::current().wait_at({Stop::Kind::barrier, "the barrier", site}); }

void wave_instruction(const char* name, Execute execute, void* operands, Site site) {
  Block::current().wait_at({Stop::Kind::instruction, name, site, execute, operands});
}

std::uint32_t shuffle(std::uint32_t value, int lane, Site site) {
  struct Operands {
    std::uint32_t value;
    unsigned lane;
    std::uint32_t result;
  } operands{value, static_cast<unsigned>(lane), 0};

  const auto exchange = [](std::span<void* const> lanes) {
    for (void* each : lanes) {
      auto& mine = *static_cast<Operands*>(each);
      mine.result = static_cast<Operands*>(lanes[mine.lane % lanes.size()])->value;
    }
  };
  wave_instruction("the shuffle", exchange, &operands, site);
  return operands.result;
}

void load_shared(const SharedAccess& access, void* to) {
  Block& block = Block::current();
  block.shared().load(access, block.thread_index(), to);
  block.count_access(access, true);
}

void store_shared(const SharedAccess& access, const void* from) {
  Block& block = Block::current();
  block.shared().store(access, block.thread_index(), from);
  block.count_access(access, false);
}

void load_global(void* to, const void* from, int bytes, Site site) {
  if (bytes == 0) return;
  check_chunk(from, bytes, site);
  std::memcpy(to, from, bytes);
}

void start_copy(int offset, const void* from, int bytes, Site site) {
  check_chunk(from, bytes, site);
  Block& block = Block::current();
  const SharedAccess access{offset, kChunkBytes, kChunkBytes, site};
  block.shared().reserve(access, block.thread_index());
  block.count_access(access, false);
  block.thread().copies.push_back({access, from, bytes, block.thread().committed_groups});
}

void commit_copies() { ++Block::current().thread().committed_groups; }

void wait_for_copies(int pending_groups) {
  Block& block = Block::current();
  Thread& thread = block.thread();
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending_groups; ++copy) {
    std::array<std::byte, kChunkBytes> chunk{};
    load_global(chunk.data(), copy->from, copy->bytes, copy->to.site);
    block.shared().land(copy->to, chunk.data());
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void poll() {
  constexpr int kPollsBeforeYield = 1 << 10;
  constexpr int kPollsBeforeDeadlock = 1 << 22;
  Block& block = Block::current();
  const int polls = ++block.thread().polls;
  if (polls == kPollsBeforeYield) Block(block.grid()).run_all();
  if (polls == kPollsBeforeDeadlock) {
    report_bug("thread ", thread_index(), " of block ", block_index(),
               " keeps polling global memory after every block that can finish has done so");
  }
}

}  // namespace detail
}  // namespace halftile::emulator
