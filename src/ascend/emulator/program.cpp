// Runs the cores' programs. Each pipe has a queue of its own, and a vector clock of what it knows to have finished.
// Races are found from the clocks, so they show whatever order the queues happen to take here.
#include "ascend/emulator/program.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <tuple>

#include "host/standard_floats.hpp"

namespace halftile::ascend::emulated {
namespace {

using Kind = Instruction::Kind;

constexpr std::size_t kMaxCount = 15;

/// A flag within a core is one bit, so the scalar unit must issue its sets and its waits in turns.
void check_turns(int core, const Program& program) {
  std::map<Flag, std::pair<int, Site>> flags;  // Sets less waits, and the last set
  for (const auto& [kind, pipe, site, flag, work] : program) {
    if (flag.between_cores || (kind != Kind::set && kind != Kind::wait)) continue;
    auto& [count, last_set] = flags[flag];
    count += kind == Kind::set ? 1 : -1;
    if (count > 1) {
      report_bug(Stamp{core * kPipes + pipe, 0, site}, " sets ", flag, " twice: nothing has waited for the set at ",
                 last_set);
    }
    if (kind == Kind::set) last_set = site;
  }
}

void merge(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](auto a, auto b) { return std::max(a, b); });
}

/// The cores that a core sets this flag for, which are also those that it waits for.
std::vector<int> peers_of(int core, Flag flag) {
  if (!flag.between_cores) return {core};
  const int cube = core - core % kCoresPerBlock;
  return core == cube ? std::vector{cube + 1, cube + 2} : std::vector{cube};
}

class Machine {
 public:
  Machine(std::span<const Program> programs, std::span<const Region> global_memory)
      : memory_(programs.size(), global_memory),
        pipes_(programs.size() * kPipes, Pipe{Clock(programs.size() * kPipes)}) {
    for (int core = 0; core < std::ssize(programs); ++core) {
      check_turns(core, programs[core]);
      for (const Instruction& instruction : programs[core]) pipes_[core * kPipes].queue.push_back({&instruction, {}});
    }
  }

  void run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int pipe = 0; pipe < std::ssize(pipes_); ++pipe) {
        for (auto& queue = pipes_[pipe].queue; !queue.empty() && step(pipe); queue.pop_front()) moved = true;
      }
    }
    check_that_all_ended();
  }

 private:
  struct Queued {
    const Instruction* instruction;
    std::shared_ptr<const Clock> scalar_clock;  ///< When the scalar unit issued it
  };

  struct Pipe {
    Clock clock;
    std::deque<Queued> queue{};
    std::uint32_t started = 0;
    std::shared_ptr<const Clock> published{};  ///< A copy of `clock`, made when it is first needed
  };

  /// The sets of one flag, from one core to one core, that no wait has taken.
  using Sets = std::deque<std::pair<Stamp, Clock>>;

  /// Takes the first instruction of a pipe's queue, unless that must wait.
  bool step(int index) {
    Pipe& pipe = pipes_[index];
    const auto& [instruction, scalar_clock] = pipe.queue.front();
    const int core = index / kPipes;
    if (instruction->pipe != index % kPipes && instruction->pipe != PIPE_ALL) {
      if (!pipe.published) pipe.published = std::make_shared<const Clock>(pipe.clock);
      pipes_[core * kPipes + instruction->pipe].queue.push_back({instruction, pipe.published});
      return true;
    }
    if (is_blocked(core, *instruction)) return false;
    if (scalar_clock) merge(pipe.clock, *scalar_clock);
    pipe.published.reset();
    const Stamp now{index, ++pipe.started, instruction->site};
    switch (instruction->kind) {
      case Kind::work:
        memory_.begin(now, pipe.clock);
        instruction->work(memory_);
        break;
      case Kind::barrier:
        merge(pipe.clock, finished(index));
        for (int other = 0; other < kPipes && instruction->pipe == PIPE_ALL; ++other) {
          merge(pipe.clock, finished(index + other));
        }
        break;
      case Kind::set:
        for (const int peer : peers_of(core, instruction->flag)) {
          Sets& sets = sets_[{core, peer, instruction->flag}];
          if (instruction->flag.between_cores && sets.size() == kMaxCount)
            report_bug(now, " counts ", instruction->flag, " past 15");
          sets.emplace_back(now, finished(index));
        }
        break;
      case Kind::wait:
        for (const int peer : peers_of(core, instruction->flag)) {
          Sets& sets = sets_[{peer, core, instruction->flag}];
          merge(pipe.clock, sets.front().second);
          sets.pop_front();
        }
        break;
    }
    return true;
  }

  bool is_blocked(int core, const Instruction& instruction) {
    if (instruction.pipe == PIPE_ALL) {
      const auto others = std::span(pipes_).subspan(core * kPipes + 1, kPipes - 1);
      return std::ranges::any_of(others, [](const Pipe& pipe) { return !pipe.queue.empty(); });
    }
    const auto is_clear = [&](int peer) { return sets_[{peer, core, instruction.flag}].empty(); };
    return instruction.kind == Kind::wait && std::ranges::any_of(peers_of(core, instruction.flag), is_clear);
  }

  /// What is known once a pipe has finished all that it started. Until then, even its own instructions overlap.
  [[nodiscard]] Clock finished(int index) const {
    Clock clock = pipes_[index].clock;
    clock[index] = pipes_[index].started;
    return clock;
  }

  /// Whether a core has yet to run a set of this flag.
  [[nodiscard]] bool will_set(int core, Flag flag) const {
    return std::ranges::any_of(std::span(pipes_).subspan(core * kPipes, kPipes), [&](const Pipe& pipe) {
      return std::ranges::any_of(pipe.queue, [&](const Queued& queued) {
        return queued.instruction->kind == Kind::set && queued.instruction->flag == flag;
      });
    });
  }

  void check_that_all_ended() {
    std::string stuck;
    for (int index = 0; index < std::ssize(pipes_); ++index) {
      if (pipes_[index].queue.empty()) continue;
      const Instruction& first = *pipes_[index].queue.front().instruction;
      const Stamp at{index, 0, first.site};
      const int core = index / kPipes;
      const auto never_sets = [&](int peer) {
        return sets_[{peer, core, first.flag}].empty() && !will_set(peer, first.flag);
      };
      if (first.kind == Kind::wait && std::ranges::any_of(peers_of(core, first.flag), never_sets)) {
        report_bug(at, " waits for ", first.flag, ", which is never set");
      }
      if (first.kind == Kind::wait) stuck += detail::concat("\n  ", at, " waits for ", first.flag);
    }
    if (!stuck.empty()) report_bug("deadlock:", stuck);
    for (const auto& [key, sets] : sets_) {
      if (!sets.empty()) report_bug(sets.front().first, " sets ", std::get<Flag>(key), ", which nothing waits for");
    }
  }

  Memory memory_;
  std::vector<Pipe> pipes_;
  std::map<std::tuple<int, int, Flag>, Sets> sets_;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Flag& flag) {
  stream << "flag " << flag.id;
  return flag.between_cores ? stream << " between cores"
                            : stream << " from " << name_of(flag.from) << " to " << name_of(flag.to);
}

Recording& recording() {
  thread_local Recording current{};
  return current;
}

std::vector<Program> record(int blocks, const std::function<void()>& on_cube_core,
                            const std::function<void()>& on_vector_core) {
  std::vector<Program> programs;
  for (int core = 0; core < blocks * kCoresPerBlock; ++core) {
    recording() = {core, blocks};
    (core % kCoresPerBlock == 0 ? on_cube_core : on_vector_core)();
    programs.push_back(std::move(recording().program));
  }
  return programs;
}

void run(std::span<const Program> programs, std::span<const Region> global_memory) {
  const detail::StandardFloats standard_floats;
  Machine(programs, global_memory).run();
}

}  // namespace halftile::ascend::emulated
