// Reductions, in one launch as a rule. Each block reduces one piece of a few lines. If that is not the whole line it
// publishes a partial result. Collectors, the last blocks of the grid, wait for a line's pieces and merge them.
// Float sums follow the tree of reduce_operators.hpp at every level, so they have the same bits on any grid.
#include <halftile/kernel/element.hpp>
#include <halftile/kernel/reduce.hpp>

#include "gpu/backend/parts.hpp"
#include "gpu/common/grid_parts.hpp"
#include "gpu/reduce/partial_results.hpp"
#include "gpu/reduce/reduce_plan.hpp"
#include "gpu/reduce/thread_items.hpp"
#include "gpu/reduce/transposed_leaves.hpp"
#include "gpu/reduce/whole_sum.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

using detail::Cascade;
using detail::Merge;
using detail::ReduceProblem;
using detail::tree_of;

HALFTILE_DEVICE int clamped(std::int64_t count, int most) {
  return count < 0 ? 0 : count < most ? static_cast<int>(count) : most;
}

template <class Op, bool kInterleaved>
struct ReduceKernel {
  using Value = typename Op::Value;
  using Final = typename Op::Final;
  using Items = ItemsOf<Op>;
  static constexpr int kThreads = ReducePlan::kThreads;
  static constexpr int kResidentBlocks =
      ReducePlan::resident_blocks(kInterleaved, Op::kOrdered, Op::kWide, kernel::kWaveLanes);
  static constexpr int kStepBits = ReducePlan::most_step_bits(kInterleaved, Op::kOrdered, Op::kWide);
  static constexpr int kSharedBytes =
      kInterleaved ? kThreads * 4 * sizeof(Value) : kernel::block_reduce_bytes<typename Final::Value>(kThreads);

  ReducePlan plan;
  PartialResults partials;
  int first_block;
  ReduceProblem problem;

  HALFTILE_DEVICE void operator()() const {
    const int block = first_block + kernel::block_index();
    if (block >= plan.blocks) return collect(block - plan.blocks);
    // Blocks that run together read neighbouring memory.
    if constexpr (kInterleaved) {
      const int groups = plan.blocks / plan.pieces;
      reduce_across(block % groups, block / groups);
    } else {
      const int group = block < plan.pieces ? 0 : block / plan.pieces;
      reduce_along(group, block - group * plan.pieces);
    }
  }

 private:
  /// Each wave of a team has a run of the piece. In a step, its lanes read four stretches of one quad each.
  HALFTILE_DEVICE void reduce_along(int group, int piece) const {
    constexpr int kWaveBits = kernel::kWaveLanes == 32 ? 5 : 6;
    const int lane_bits = plan.team_bits < kWaveBits ? plan.team_bits : kWaveBits;
    const int member = kernel::thread_index() & ((1 << plan.team_bits) - 1);
    const std::int64_t line = (std::int64_t{group} * kThreads + kernel::thread_index()) >> plan.team_bits;
    const bool has_line = line < plan.teams;
    const std::int64_t line_offset = has_line ? problem.lines.offset(line, ReduceProblem::kInput) : 0;

    const int run_bits = plan.piece_bits - plan.team_bits + lane_bits;
    const int run_start = member >> lane_bits << run_bits;
    const std::int64_t piece_start = std::int64_t{piece} << plan.piece_bits;
    const int run_length = clamped(problem.along.count - piece_start - run_start, 1 << run_bits);
    const int stretch = 4 << lane_bits;
    const int steps = (run_length + 4 * stretch - 1) >> (lane_bits + 4);

    kernel::wait_for_earlier_kernels();
    Cascade<Op, kStepBits + 1> cascade{};
    for (int step = 0; step < steps; ++step) {
      const int in_run = step * 4 * stretch + 4 * (member & ((1 << lane_bits) - 1));
      const int left = has_line ? run_length - in_run : 0;
      const std::int64_t first = piece_start + run_start + in_run;
      const auto exists = [&](int quad, int i) { return quad * stretch + i < left; };
      Items items;
      if (plan.aligned && (left >= 4 * stretch || left % 4 == 0)) {
        items.load(problem, line_offset + first, stretch, (left + stretch - 1) >> (lane_bits + 2));
      } else {
        items.gather(problem, exists,
                     [&](int quad, int i) { return line_offset + problem.along.offset(first + quad * stretch + i); });
      }
      Value quads[4];
      HALFTILE_UNROLL
      for (int quad = 0; quad < 4; ++quad) {
        quads[quad] = tree_of<Op, 4>(0, [&](int i) {
          return items.template value<Op>(problem, quad, i, run_start + in_run + quad * stretch + i, exists(quad, i));
        });
      }
      if constexpr (Op::kOrdered) merge_stretches(quads, 1 << lane_bits);
      cascade.push(step, tree_of<Op, 4>(0, [&](int quad) { return quads[quad]; }));
    }
    kernel::allow_next_kernel();
    Value total = cascade.total(steps);
    if constexpr (!Op::kOrdered) total = kernel::wave_reduce(total, Merge<Op>{}, 1 << lane_bits);
    total = kernel::reduce_detail::merge_waves(total, Merge<Op>{}, 1 << (plan.team_bits - lane_bits), 0);
    if (has_line && member == 0) deliver(line, piece, total);
  }

  /// Reduces the four quads across the lanes in one pass, so that the four chains of shuffles overlap.
  static HALFTILE_DEVICE void merge_stretches(Value (&quads)[4], int lanes) {
    struct Four {
      Value items[4];
    };
    const auto merge = [](const Four& a, const Four& b) {
      Four merged;
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) merged.items[i] = Op::merge(a.items[i], b.items[i]);
      return merged;
    };
    const Four merged = kernel::wave_reduce(Four{quads[0], quads[1], quads[2], quads[3]}, merge, lanes);
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) quads[i] = merged.items[i];
  }

  /// Neighbouring threads belong to different teams. Each has a run of the piece, and reads four rows of it in a step.
  HALFTILE_DEVICE void reduce_across(int group, int piece) const {
    const int side_bits = ReducePlan::kBlockBits - plan.team_bits;
    const int member = kernel::thread_index() >> side_bits;
    const std::int64_t team = (std::int64_t{group} << side_bits) + (kernel::thread_index() & ((1 << side_bits) - 1));
    const auto& row = problem.lines.at[0];
    const std::int64_t outer = problem.lines.rank == 1 ? 0 : team / ceil_div(row.size, 4);
    const std::int64_t column = 4 * (team - outer * ceil_div(row.size, 4));
    const std::int64_t first_line = outer * row.size + column;
    const int lines = team < plan.teams ? clamped(row.size - column, 4) : 0;

    const int run_start = member << (plan.piece_bits - plan.team_bits);
    const std::int64_t first_row = (std::int64_t{piece} << plan.piece_bits) + run_start;
    const int run_length =
        lines == 0 ? 0 : clamped(problem.along.count - first_row, 1 << (plan.piece_bits - plan.team_bits));
    const std::int64_t stride = problem.along.at[0].strides[0];
    const std::int64_t run_offset =
        run_length == 0 ? 0 : problem.lines.offset(first_line, ReduceProblem::kInput) + first_row * stride;
    const int steps = ceil_div(run_length, 4);

    kernel::wait_for_earlier_kernels();
    Cascade<Op, kStepBits + 1> cascades[4] = {};
    // Few resident blocks need two steps in flight to cover the memory's latency. CDNA would spill scalar registers.
    constexpr int kTogether = Op::kOrdered && !Op::kWide && kernel::kWaveLanes == 32 ? 2 : 1;
    for (int first_step = 0; first_step < steps; first_step += kTogether) {
      Items items[kTogether];
      HALFTILE_UNROLL
      for (int k = 0; k < kTogether; ++k) {
        const int step = first_step + k;
        read_rows(items[k], run_offset + 4 * step * stride, run_length - 4 * step, lines);
      }
      HALFTILE_UNROLL
      for (int k = 0; k < kTogether; ++k) {
        const int row = 4 * (first_step + k);
        if (row >= run_length) break;
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i) {
          const auto value_of = [&](int quad) {
            return items[k].template value<Op>(problem, quad, i, run_start + row + quad, row + quad < run_length);
          };
          cascades[i].push(first_step + k, tree_of<Op, 4>(0, value_of));
        }
      }
    }
    kernel::allow_next_kernel();
    Value totals[4];
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) totals[i] = cascades[i].total(steps);
    merge_members(totals, member, side_bits);
    // By value, as a choice between references would take the totals out of registers.
    const auto total = [&](int i) HALFTILE_INLINE_LAMBDA { return totals[i]; };
    HALFTILE_NO_UNROLL
    for (int i = 0; i < lines && member == 0; ++i) {
      deliver(first_line + i, piece, i == 0 ? total(0) : i == 1 ? total(1) : i == 2 ? total(2) : total(3));
    }
  }

  /// Reads up to four rows of up to four neighbouring lines.
  HALFTILE_DEVICE void read_rows(Items& items, std::int64_t offset, int rows, int lines) const {
    const std::int64_t stride = problem.along.at[0].strides[0];
    if (plan.aligned && lines == 4) return items.load(problem, offset, stride, rows);
    const std::int64_t line_stride = problem.lines.at[0].strides[ReduceProblem::kInput];
    items.gather(
        problem, [&](int quad, int i) { return quad < rows && i < lines; },
        [&](int quad, int i) { return offset + quad * stride + i * line_stride; });
  }

  /// Leaves the team's values with member 0. A thread writes its slots once, so one barrier serves each level.
  HALFTILE_DEVICE void merge_members(Value (&totals)[4], int member, int side_bits) const {
    const auto slot = [](int thread, int i) { return (i * kThreads + thread) * static_cast<int>(sizeof(Value)); };
    for (int distance = 1; distance < 1 << plan.team_bits; distance *= 2) {
      const int place = member & (2 * distance - 1);
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (place == distance) kernel::store_shared(slot(kernel::thread_index(), i), totals[i]);
      }
      kernel::barrier();
      if (place != 0) continue;
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int neighbour = kernel::thread_index() + (distance << side_bits);
        totals[i] = Op::merge(totals[i], kernel::load_shared<Value>(slot(neighbour, i)));
      }
    }
  }

  HALFTILE_DEVICE void deliver(std::int64_t line, int piece, Value value) const {
    if (plan.pieces > 1) return partials.publish(line * plan.entries_per_line() + piece / 4, piece % 4, value);
    Final::store(problem, problem.lines.offset(line, ReduceProblem::kOutput), Final::of_piece(value, 0));
  }

  /// A team takes a line's pieces in rounds, four for each thread.
  HALFTILE_DEVICE void collect(int collector) const {
    const int team = 1 << plan.collector_team_bits;
    const int member = kernel::thread_index() & (team - 1);
    const std::int64_t line = (std::int64_t{collector} * kThreads + kernel::thread_index()) >> plan.collector_team_bits;
    const bool has_line = line < problem.lines.count;

    const int rounds = ((plan.pieces - 1) >> (plan.collector_team_bits + 2)) + 1;
    kernel::wait_for_earlier_kernels();
    kernel::allow_next_kernel();
    Cascade<Final, ReducePlan::kPieceCountBits - ReducePlan::kBlockBits - 1> cascade{};
    for (int round = 0; round < rounds; ++round) {
      const int first = 4 * (round * team + member);
      const int count = has_line ? clamped(plan.pieces - first, 4) : 0;
      Value values[4];
      partials.wait_for(line * plan.entries_per_line() + first / 4, count, values);
      const auto own = tree_of<Final, 4>(0, [&](int i) {
        return i < count ? Final::of_piece(values[i], std::int64_t{first + i} << plan.piece_bits) : Final::identity();
      });
      cascade.push(round, kernel::block_reduce(own, Merge<Final>{}, team));
    }
    if (has_line && member == 0)
      Final::store(problem, problem.lines.offset(line, ReduceProblem::kOutput), cascade.total(rounds));
  }
};

/// `attempt(element)` for f32, f16 and bf16, and false for the other types.
template <class Attempt>
bool with_standard_float(DType dtype, const Attempt& attempt) {
  if (dtype == DType::f32) return attempt(float{});
  if (dtype == DType::f16) return attempt(kernel::Half{});
  return dtype == DType::bf16 && attempt(kernel::BFloat16{});
}

/// Calls `body` with the `WholeSum` that takes the problem, if there is one.
template <class Body>
bool with_whole_sum(const ReduceProblem& problem, const Body& body) {
  const auto attempt = [&]<class T>(T /*element*/) {
    if (!WholeSum<T, false>::takes(problem)) return false;
    problem.reduction == Reduction::mean ? body(WholeSum<T, true>{}) : body(WholeSum<T, false>{});
    return true;
  };
  return problem.adds() && problem.shares == 0 && with_standard_float(problem.dtype, attempt);
}

/// Calls `body` with the `TransposedLeaves` that takes the problem, if there is one. Its `leaves` are not yet set.
template <class Body>
bool with_transposed_leaves(const ReduceProblem& problem, int processors, const Body& body) {
  const auto attempt = [&]<class T>(T /*element*/) {
    const auto in = [&]<class Tiles>(const Tiles& tiles) {
      if (tiles.blocks > INT32_MAX) return false;
      body(TransposedLeaves<T, Tiles>{tiles});
      return true;
    };
    if (problem.along.count * sizeof(T) <= 32768) return false;  // Not worth a second launch.
    const bool long_rows = LongRows::takes(problem);
    if (ShortRows::takes(problem) && (!long_rows || LongRows::is_wasteful(problem)))
      return in(ShortRows(problem, processors));
    return long_rows && in(LongRows(problem, processors));
  };
  if (!problem.is_transposed_sum() || problem.shares > 0) return false;
  return problem.dtype == DType::f64 ? attempt(double{}) : with_standard_float(problem.dtype, attempt);
}

/// What is left of a transposed sum once its leaves are at the start of scratch memory.
ReduceProblem sum_of_leaves(ReduceProblem problem, const LeafTiles& tiles, const std::byte* scratch) {
  const std::int64_t leaves = ceil_div(problem.along.count, tiles.leaf());
  if (problem.dtype != DType::f64) problem.dtype = DType::f32;
  problem.input = scratch;
  problem.along = {.count = leaves, .at = {{leaves, {1}}}};
  return problem;
}

std::size_t aligned_input_bytes(const ReduceProblem& problem) {
  return kernel::round_up<std::size_t>(problem.along.count * size_of(problem.dtype), detail::kAlignment);
}

class Reducer final : public detail::Reducer {
 public:
  Reducer(const detail::Runtime& runtime, const Chip& chip) : runtime_(runtime), chip_(chip) {}

  [[nodiscard]] std::size_t scratch_bytes(const ReduceProblem& problem, const Context& context) const override {
    std::size_t bytes = 0;
    const auto count_both = [&](const auto& leaves) {
      const ReduceProblem rest = sum_of_leaves(problem, leaves.tiles, nullptr);
      bytes = aligned_input_bytes(rest) + scratch_bytes(rest, context);
    };
    if (with_transposed_leaves(problem, chip_.processors, count_both)) return bytes;
    if (with_whole_sum(problem, [&](auto sum) { bytes = sum.scratch_bytes(problem); })) return bytes;
    return ReducePlan(problem, chip_.processors, kernel::kWaveLanes).scratch_bytes;
  }

  void reduce(const ReduceProblem& problem, const Context& context) const override {
    runtime_.as_current(context.stream, [&] {
      const detail::Scratch scratch(runtime_, scratch_bytes(problem, context), context);
      const auto launch_both = [&]<class Kernel>(Kernel leaves) {
        leaves.leaves = reinterpret_cast<typename Kernel::Real*>(scratch.data());
        const auto blocks = static_cast<int>(leaves.tiles.blocks);
        launch_in_parts(blocks, chip_.max_grid_blocks(Kernel::kThreads), [&](int first, int count) {
          leaves.first_block = first;
          kernel::launch_early(leaves, {count, leaves.shared_bytes()}, context.stream);
        });
        const ReduceProblem rest = sum_of_leaves(problem, leaves.tiles, scratch.data());
        launch_lines(rest, scratch.data() + aligned_input_bytes(rest), context);
      };
      if (with_transposed_leaves(problem, chip_.processors, launch_both)) return;
      launch_lines(problem, scratch.data(), context);
    });
  }

 private:
  void launch_lines(const ReduceProblem& problem, std::byte* scratch, const Context& context) const {
    if (with_whole_sum(problem, [&](auto sum) { sum.launch(problem, scratch, context.stream); })) return;
    const ReducePlan plan(problem, chip_.processors, kernel::kWaveLanes);
    const PartialResults partials(scratch, problem.lines.count * plan.entries_per_line());
    detail::with_operator(problem, [&]<class Op>(Op /*op*/) {
      if (plan.interleaved) return launch(ReduceKernel<Op, true>{plan, partials, 0, problem}, context);
      launch(ReduceKernel<Op, false>{plan, partials, 0, problem}, context);
    });
  }

  /// Collectors share the launch only if they are too few to keep the other blocks from starting, in whatever order
  /// the device starts them.
  template <class Kernel>
  void launch(Kernel body, const Context& context) const {
    const ReducePlan& plan = body.plan;
    const int own_processors = runtime_.partition().processors;  // A green context has only some of the chip's.
    const int most = chip_.max_grid_blocks(Kernel::kThreads);
    const int all = plan.blocks + plan.collectors;
    if (plan.collectors <= (own_processors > 0 ? own_processors : chip_.processors) && all <= most) {
      return kernel::launch_early(body, {all, Kernel::kSharedBytes}, context.stream);
    }
    launch_in_parts(plan.blocks, most, [&](int first, int count) {
      body.first_block = first;
      kernel::launch_early(body, {count, Kernel::kSharedBytes}, context.stream);
    });
    launch_in_parts(plan.collectors, most, [&](int first, int count) {
      body.first_block = plan.blocks + first;
      kernel::launch(body, {count, Kernel::kSharedBytes}, context.stream);
    });
  }

  const detail::Runtime& runtime_;
  Chip chip_;
};

}  // namespace

std::unique_ptr<detail::Reducer> make_reducer(const detail::Runtime& runtime, const Chip& chip) {
  return std::make_unique<Reducer>(runtime, chip);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
