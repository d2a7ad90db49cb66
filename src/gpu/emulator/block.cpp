#include "gpu/emulator/block.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "gpu/emulator/bug.hpp"

namespace halftile::emulator::detail {
namespace {

thread_local Block* current_block = nullptr;

/// Threads that have finished a kernel wait here for the next launch, which saves mapping their stacks again.
thread_local std::vector<std::unique_ptr<Thread>> idle_threads;

bool same_place(const Stop& a, const Stop& b) {
  const auto same_text = [](const char* x, const char* y) { return x == y || std::strcmp(x, y) == 0; };
  return a.site.line == b.site.line && same_text(a.name, b.name) && same_text(a.site.file, b.site.file);
}

std::string describe(const Stop& stop) {
  return stop.kind == Stop::Kind::end ? stop.name : halftile::detail::concat(stop.name, " at ", stop.site);
}

}  // namespace

Block::Block(Grid& grid)
    : grid_(grid),
      lanes_(wave_lanes(grid.launch.architecture)),
      outer_(current_block),
      shared_(grid.launch.shared_bytes),
      banks_(grid.launch.architecture) {
  while (std::ssize(threads_) < grid.launch.threads) {
    if (idle_threads.empty()) idle_threads.push_back(std::make_unique<Thread>(thread_main));
    threads_.push_back(std::move(idle_threads.back()));
    idle_threads.pop_back();
  }
  current_block = this;
}

Block::~Block() {
  current_block = outer_;
  for (std::unique_ptr<Thread>& thread : threads_) {
    if (thread->stop.kind == Stop::Kind::end) idle_threads.push_back(std::move(thread));
  }
}

Block& Block::current() {
  if (current_block == nullptr) halftile::detail::fail(Error::Kind::device, "device code was called outside a launch");
  return *current_block;
}

void Block::thread_main() {
  for (;;) {
    try {
      current_block->grid_.launch.kernel();
    } catch (...) {
      current_block->failure_ = std::current_exception();
    }
    current_block->wait_at({});
  }
}

void Block::wait_at(const Stop& stop) {
  Thread& waiting = thread();
  waiting.stop = stop;
  waiting.fiber.switch_to(++running_ == wave_end_ || failure_ ? scheduler_ : thread().fiber);
}

void Block::count_access(const SharedAccess& access, bool load) {
  if (grid_.counts != nullptr) banks_.record(access, running_ % lanes_, load);
}

void Block::run_all() {
  while (!grid_.blocks_to_run.empty()) {
    const int index = grid_.blocks_to_run.back();
    grid_.blocks_to_run.pop_back();
    run(index);
  }
}

void Block::run(int index) {
  index_ = index;
  shared_.begin_block();
  for (const std::unique_ptr<Thread>& thread : threads_) {
    thread->copies.clear();
    thread->committed_groups = 0;
    thread->polls = 0;
  }
  do {
    run_to_barrier();
    check_together(0, grid_.launch.threads);
    shared_.pass_barrier();
  } while (threads_.front()->stop.kind == Stop::Kind::barrier);
}

void Block::run_to_barrier() {
  std::vector<int> waves;
  for (int first = 0; first < grid_.launch.threads; first += lanes_) waves.push_back(first);
  while (!waves.empty()) {
    std::swap(waves[grid_.random() % waves.size()], waves.back());
    if (advance(waves.back()) != Stop::Kind::instruction) waves.pop_back();
  }
}

Stop::Kind Block::advance(int first_thread) {
  running_ = first_thread;
  wave_end_ = std::min(first_thread + lanes_, grid_.launch.threads);
  scheduler_.switch_to(thread().fiber);
  if (failure_) std::rethrow_exception(failure_);
  if (grid_.counts != nullptr) banks_.settle(*grid_.counts);
  check_together(first_thread, wave_end_);

  const Stop& stop = threads_[first_thread]->stop;
  if (stop.kind != Stop::Kind::instruction) return stop.kind;
  if (wave_end_ - first_thread < lanes_) {
    report_bug("not all lanes reach ", describe(stop), ": the last wave has only ", wave_end_ - first_thread, " of ",
               lanes_);
  }
  std::array<void*, 64> operands{};
  for (int lane = 0; lane < lanes_; ++lane) operands[lane] = threads_[first_thread + lane]->stop.operands;
  stop.execute(std::span(operands).first(lanes_));
  return stop.kind;
}

void Block::check_together(int first_thread, int end_thread) const {
  for (int other = first_thread + 1; other < end_thread; ++other) {
    const Stop& one = threads_[first_thread]->stop;
    const Stop& another = threads_[other]->stop;
    if (same_place(one, another)) continue;
    report_bug("not all lanes reach ", describe(one.kind >= another.kind ? one : another), ": in block ", index_,
               ", thread ", first_thread, " is at ", describe(one), ", and thread ", other, " at ", describe(another));
  }
}

}  // namespace halftile::emulator::detail
