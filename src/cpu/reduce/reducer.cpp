// Cuts a reduction into groups of neighbouring lines, and those into pieces. Threads take pieces; if a line has more
// than one, their values go to scratch memory and are merged afterwards.
#include "cpu/reduce/reducer.hpp"

#include <algorithm>

#include "cpu/common/gather.hpp"
#include "cpu/isa/array_kernels.hpp"
#include "cpu/reduce/transposed_sum.hpp"
#include "host/standard_floats.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

using kernel::ceil_div;

constexpr int kInput = ReduceProblem::kInput;
constexpr int kOutput = ReduceProblem::kOutput;
constexpr int kTaskElements = 1 << 17;
constexpr double kNanosecondsPerElement = 0.1;
/// For a shorter line, the horizontal reduction of a vector costs too much, unless several lines share one.
constexpr int kShortLine = 32;

struct ReducePlan {
  enum class Traversal : std::uint8_t { along, across, gathered };

  ReducePlan(const ReduceProblem& problem, const Context& context)
      : team(context, kNanosecondsPerElement * static_cast<double>(problem.lines.count * problem.along.count)) {
    const std::int64_t length = std::max<std::int64_t>(problem.along.count, 1);
    const std::int64_t width = problem.lines.at[0].size;
    const bool folds_short_lines = problem.is_float_sum() && problem.along.is_contiguous();
    if (problem.is_interleaved() || (width > 1 && length < kShortLine && !folds_short_lines)) {
      traversal = Traversal::across;
    } else if (!problem.along.is_contiguous()) {
      traversal = Traversal::gathered;
    }
    const std::int64_t fitting = problem.is_interleaved() ? width : ceil_div<std::int64_t>(kTaskElements, length);
    const bool wide_lanes = problem.is_wide() && size_of(problem.dtype) > 1;
    const int most_lines = wide_lanes ? Pieces::kMaxWideLines : Pieces::kMaxLines;
    group_lines = static_cast<int>(std::min<std::int64_t>({fitting, width, most_lines}));
    groups_per_row = ceil_div(width, group_lines);
    groups = problem.lines.count / width * groups_per_row;

    // Scratch memory stays below 1% of the input, even if a line's second and last piece has one element.
    const int value_bytes = problem.is_wide() && !problem.adds() ? sizeof(WideExtreme::Value) : 8;
    const int shortest = 256 * value_bytes / size_of(problem.dtype);
    const int wanted = problem.shares > 0 ? problem.shares : team.workers() == 1 ? 1 : 4 * team.workers();
    piece_length = wide_lanes ? Pieces::kMaxWideLength : Pieces::kMaxLength;
    while (piece_length > shortest && groups * ceil_div(length, piece_length) < wanted) piece_length /= 2;
    pieces = ceil_div(length, piece_length);
    pieces_per_task = ceil_div<std::int64_t>(kTaskElements, group_lines * std::min<std::int64_t>(length, piece_length));
    scratch_bytes = pieces == 1 ? 0 : problem.lines.count * pieces * value_bytes;
  }

  Team team;
  Traversal traversal = Traversal::along;
  int group_lines;
  std::int64_t groups_per_row;
  std::int64_t groups;
  int piece_length;
  std::int64_t pieces;
  std::int64_t pieces_per_task;
  std::size_t scratch_bytes;
};

template <class Op>
class Job {
 public:
  using Value = typename Op::Value;
  using Final = typename Op::Final;

  Job(const ReduceProblem& problem, const ReducePlan& plan, const Context& context, std::byte* scratch)
      : problem_(problem), plan_(plan), kernels_(array_kernels(context)), values_(reinterpret_cast<Value*>(scratch)) {}

  void run() const {
    in_tasks(plan_.groups * plan_.pieces, plan_.pieces_per_task,
             [&](std::int64_t i) { reduce_pieces(i / plan_.pieces, i % plan_.pieces); });
    if (plan_.pieces == 1) return;
    in_tasks(problem_.lines.count, ceil_div<std::int64_t>(kTaskElements / 16, plan_.pieces),
             [&](std::int64_t line) { merge_pieces(line); });
  }

 private:
  template <class Body>
  void in_tasks(std::int64_t count, std::int64_t per_task, const Body& body) const {
    plan_.team.for_each(ceil_div(count, per_task), [&](std::int64_t task, int /*worker*/) {
      const StandardFloats floats;
      for (std::int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) body(i);
    });
  }

  void reduce_pieces(std::int64_t group, std::int64_t piece) const {
    const auto& row = problem_.lines.at[0];
    const std::int64_t column = group % plan_.groups_per_row * plan_.group_lines;
    const std::int64_t first_line = group / plan_.groups_per_row * row.size + column;
    const int lines = static_cast<int>(std::min<std::int64_t>(plan_.group_lines, row.size - column));
    const std::int64_t start = piece * plan_.piece_length;
    const int length = static_cast<int>(std::min<std::int64_t>(plan_.piece_length, problem_.along.count - start));
    const std::int64_t offset = problem_.lines.offset(first_line, kInput);

    Value local[Pieces::kMaxLines];
    Value* values = plan_.pieces == 1 ? local : values_ + piece * problem_.lines.count + first_line;
    if (length == 0) {
      std::fill_n(values, lines, Op::identity());
    } else if (plan_.traversal == ReducePlan::Traversal::gathered) {
      for (int i = 0; i < lines; ++i) values[i] = gather_and_reduce(offset + i * row.strides[kInput], start, length);
    } else {
      (plan_.traversal == ReducePlan::Traversal::across ? kernels_.across : kernels_.along)(
          {problem_.reduction, problem_.dtype, element(offset + problem_.along.offset(start)), lines,
           row.strides[kInput], length, &problem_.along, start},
          values);
    }
    if (values != local) return;
    const std::int64_t first_result = problem_.lines.offset(first_line, kOutput);
    const std::int64_t result_stride = row.strides[kOutput];
    for (int i = 0; i < lines; ++i)
      Final::store(problem_, first_result + i * result_stride, Final::of_piece(local[i], 0));
  }

  [[nodiscard]] Value gather_and_reduce(std::int64_t offset, std::int64_t start, int length) const {
    alignas(64) std::byte copy[Pieces::kMaxLength * sizeof(float)];
    gather(element(offset), size_of(problem_.dtype), problem_.along, 0, start, length, copy);
    Value value;
    kernels_.along({problem_.reduction, problem_.dtype, copy, 1, 0, length}, &value);
    return value;
  }

  void merge_pieces(std::int64_t line) const {
    Cascade<Final, 44> pieces{};
    for (std::int64_t piece = 0; piece < plan_.pieces; ++piece) {
      pieces.push(piece, Final::of_piece(values_[piece * problem_.lines.count + line], piece * plan_.piece_length));
    }
    Final::store(problem_, problem_.lines.offset(line, kOutput), pieces.total(plan_.pieces));
  }

  [[nodiscard]] const std::byte* element(std::int64_t offset) const {
    return static_cast<const std::byte*>(problem_.input) + offset * size_of(problem_.dtype);
  }

  const ReduceProblem& problem_;
  const ReducePlan& plan_;
  ArrayKernels kernels_;
  Value* values_;
};

class CpuReducer final : public Reducer {
 public:
  explicit CpuReducer(const Runtime& runtime) : runtime_(runtime) {}

  [[nodiscard]] std::size_t scratch_bytes(const ReduceProblem& problem, const Context& context) const override {
    if (TransposedSum::takes(problem)) return TransposedSum(problem, context).scratch_bytes();
    return ReducePlan(problem, context).scratch_bytes;
  }

  void reduce(const ReduceProblem& problem, const Context& context) const override {
    if (TransposedSum::takes(problem)) {
      const TransposedSum sum(problem, context);
      return sum.run(Scratch(runtime_, sum.scratch_bytes(), context).data());
    }
    const ReducePlan plan(problem, context);
    const Scratch scratch(runtime_, plan.scratch_bytes, context);
    with_operator(problem, [&]<class Op>(Op /*op*/) { Job<Op>(problem, plan, context, scratch.data()).run(); });
  }

 private:
  const Runtime& runtime_;
};

}  // namespace

std::unique_ptr<Reducer> make_reducer(const Runtime& runtime) { return std::make_unique<CpuReducer>(runtime); }

}  // namespace halftile::detail::cpu
