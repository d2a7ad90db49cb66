#include "gpu/select/multiplier.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/fail.hpp"
#include "gpu/select/aligned_operand.hpp"

namespace halftile::gpu {
namespace {

constexpr std::int64_t kShortSide = 32;

using detail::Batch;

/// Whether every member of an operand is aligned to 16 bytes if its first is. The `up` of a gate counts with A.
bool members_are_aligned(const Batch& batch, Batch::Array array) {
  std::uintptr_t bits = array == Batch::kA ? reinterpret_cast<std::uintptr_t>(batch.up) : 0;
  for (int i = 0; i < batch.axes.rank; ++i) {
    bits |= batch.axes.at[i].strides[array] | (array == Batch::kA ? batch.axes.at[i].strides[Batch::kUp] : 0);
  }
  return bits % 16 == 0;
}

/// A problem as the kernels will see it. An operand that needs a copy has null data.
struct AlignedProblem {
  AlignedProblem(const Problem& original, bool whole_chunks) : problem(original) {
    const Batch& batch = original.batch;
    if (!original.a.is_packed()) {
      const AlignedOperand a(original.a, whole_chunks, /*k_major=*/false, members_are_aligned(batch, Batch::kA));
      problem.a = a.view;
      make_room(Batch::kA, a.copy_bytes);
      if (batch.is_gated) make_room(Batch::kUp, a.copy_bytes);
    }
    // A group may start at any token, so each token's line must be aligned.
    const bool k_major = detail::is_code(original.a.dtype) || batch.is_grouped();
    const AlignedOperand b(original.b.transposed(), whole_chunks, k_major, members_are_aligned(batch, Batch::kB));
    problem.b = b.view.transposed();
    make_room(Batch::kB, b.copy_bytes);
  }

  /// The copies of an operand's members lie one after another. One that is broadcast is copied once.
  void make_room(Batch::Array array, std::size_t bytes) {
    for (int i = 0; i < problem.batch.axes.rank && bytes != 0; ++i) {
      auto& [size, strides] = problem.batch.axes.at[i];
      if (strides[array] == 0) continue;
      strides[array] = static_cast<std::int64_t>(bytes);
      bytes *= size;
    }
    copy_bytes.at(array) = bytes;
  }

  [[nodiscard]] CopiedMembers members_to_copy(const Batch& original, Batch::Array array) const {
    CopiedMembers members;
    for (int i = 0; i < original.axes.rank; ++i) {
      const auto& [size, strides] = original.axes.at[i];
      if (strides[array] != 0)
        std::ignore = members.append({size, {strides[array], problem.batch.axes.at[i].strides[array]}});
    }
    return members;
  }

  Problem problem;
  std::array<std::size_t, 3> copy_bytes{};  ///< Of A, `up` and B
};

/// All that a kernel may look at to choose its candidates.
struct Signature {
  struct View {
    View() = default;
    explicit View(const ConstMatrixView& view)
        : shape{view.rows, view.cols, view.row_stride, view.col_stride},
          dtype(view.dtype),
          aligned(reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0) {}

    bool operator==(const View&) const = default;

    std::array<std::int64_t, 4> shape{};
    DType dtype{};
    bool aligned = false;
  };

  Signature() = default;
  explicit Signature(const Problem& problem)
      : views{View(problem.a), View(problem.b), View(problem.d), View(problem.epilogue.addend)},
        activation(problem.epilogue.activation),
        formats(problem.formats()),
        weight(problem.quantization.a),
        has_zero_points(problem.quantization.b_zero_points.data != nullptr),
        fast_accumulation(problem.quantization.fast_accumulation),
        batch{problem.batch.is_grouped(), problem.batch.is_gated, members_are_aligned(problem.batch, Batch::kA),
              problem.epilogue.bias.data != nullptr && problem.epilogue.bias.col_stride != 0} {
    for (int i = 0; i < problem.batch.axes.rank; ++i) {
      const auto& [size, strides] = problem.batch.axes.at[i];
      axes.at(i) = {size, std::to_array(strides)};
    }
  }

  bool operator==(const Signature&) const = default;

  std::array<View, 4> views;
  Activation activation{};
  Formats formats{};
  QuantizedFormat weight{};
  bool has_zero_points = false;
  bool fast_accumulation = false;
  std::array<bool, 4> batch{};
  std::array<std::pair<std::int64_t, std::array<std::int64_t, Batch::kArrays>>, Batch::kMostAxes> axes{};
};

std::vector<detail::KernelRow> rows_of(const KernelTable& entries) {
  std::vector<detail::KernelRow> rows(entries.size());
  std::ranges::transform(entries, rows.begin(), &KernelEntry::row);
  return rows;
}

}  // namespace

struct Multiplier::Launch {
  Launch(const Chip& chip, const Problem& problem, const Candidate& choice)
      : chip(chip), aligned(problem, choice.kernel->reads_whole_chunks), choice(choice) {}

  [[nodiscard]] std::size_t scratch_bytes() const {
    const auto kernels_own = choice.kernel->scratch_bytes;
    return std::reduce(aligned.copy_bytes.begin(), aligned.copy_bytes.end()) +
           (kernels_own == nullptr ? 0 : kernels_own(choice.orient(aligned.problem), choice.config));
  }

  Chip chip;
  AlignedProblem aligned;
  Candidate choice;
};

Multiplier::Multiplier(const detail::Runtime& runtime, const Chip& chip, KernelTable entries, CopyRows copy_rows)
    : detail::Multiplier(rows_of(entries)),
      runtime_(runtime),
      device_(chip),
      entries_(std::move(entries)),
      copy_rows_(copy_rows) {}

Chip Multiplier::chip() const { return device_.within(runtime_.partition()); }

template <class Visit>
void Multiplier::for_each_candidate(const Chip& chip, const Problem& problem, std::string_view wanted,
                                    Visit visit) const {
  if (wanted.empty()) wanted = first_word(entries_.front().row.name);
  // A copy may change an operand's layout, and so the entry that takes it.
  const Problem aligned[] = {AlignedProblem(problem, false).problem, AlignedProblem(problem, true).problem};
  for (const bool transposed : {false, true}) {
    // Tiles adapt to N more finely than to M, so a side that is short enough for N alone always goes there.
    const auto [m, n] = transposed ? std::pair(problem.n(), problem.m()) : std::pair(problem.m(), problem.n());
    const bool is_fixed = problem.a.is_packed() || problem.batch.is_grouped() || problem.batch.is_gated;
    if (is_fixed ? transposed : m <= kShortSide && (m < n || (m == n && transposed))) continue;
    for (const KernelEntry& entry : entries_) {
      if (entry.is_batched == problem.batch.is_one_product()) continue;
      if (wanted != entry.row.name && wanted != first_word(entry.row.name)) continue;
      Candidate candidate{&entry, {}, transposed};
      const Problem seen = candidate.orient(aligned[entry.reads_whole_chunks ? 1 : 0]);
      if (!takes(entry.row.formats, seen.formats())) continue;
      entry.candidates(chip, seen, [&](const Config& config) {
        candidate.config = config;
        candidate.microseconds = entry.cost(chip, seen, config);
        visit(candidate);
      });
    }
  }
}

Multiplier::Candidate Multiplier::choose(const Chip& chip, const Problem& problem, const Context& context) const {
  const std::string_view wanted = context.kernel.substr(0, context.kernel.find(':'));
  const bool exact = wanted != context.kernel;
  Candidate best;
  const auto keep_best = [&](const Candidate& candidate) {
    if (exact && candidate.name() != context.kernel) return;
    if (best.kernel == nullptr || candidate.microseconds < best.microseconds) best = candidate;
  };
  for_each_candidate(chip, problem, wanted, keep_best);
  if (best.kernel != nullptr) return best;

  const std::vector<std::string> known = kernels();
  if (!context.kernel.empty() && std::find(known.begin(), known.end(), context.kernel) == known.end()) {
    fail_unknown_kernel(context);
  }
  for_each_candidate(chip, problem, entries_.back().row.name, keep_best);
  if (best.kernel == nullptr) {
    detail::fail(Error::Kind::value, "the product ", problem.m(), "x", problem.n(), "x", problem.k(),
                 " is too large for one call on this device");
  }
  return best;
}

Multiplier::Launch Multiplier::prepare(const Problem& problem, const Context& context) const {
  const Chip current = chip();
  if (!context.kernel.empty()) return {current, problem, choose(current, problem, context)};

  // Costing every candidate can take longer than the product, and a model repeats a few shapes.
  struct Recent {
    const Multiplier* owner = nullptr;
    Chip chip{};
    Signature signature;
    Candidate choice;
  };
  thread_local std::array<Recent, 16> recent;
  thread_local std::size_t oldest = 0;
  const Signature signature(problem);
  for (const Recent& entry : recent) {
    const bool is_same = entry.owner == this && entry.signature == signature && entry.chip == current;
    if (is_same) return {current, problem, entry.choice};
  }
  const Candidate choice = choose(current, problem, context);
  recent[oldest++ % recent.size()] = {this, current, signature, choice};
  return {current, problem, choice};
}

std::vector<Multiplier::Candidate> Multiplier::candidates(const Problem& problem, const Context& context) const {
  std::vector<Candidate> found;
  runtime_.as_current(context.stream, [&] {
    for_each_candidate(chip(), problem, context.kernel,
                       [&](const Candidate& candidate) { found.push_back(candidate); });
  });
  return found;
}

std::string Multiplier::kernel_name(const Problem& problem, const Context& context) const {
  std::string name;
  runtime_.as_current(context.stream, [&] { name = prepare(problem, context).choice.name(); });
  return name;
}

std::size_t Multiplier::scratch_bytes(const Problem& problem, const Context& context) const {
  std::size_t bytes = 0;
  runtime_.as_current(context.stream, [&] { bytes = prepare(problem, context).scratch_bytes(); });
  return bytes;
}

void Multiplier::multiply(const Problem& problem, const Context& context) const {
  runtime_.as_current(context.stream, [&] {
    Launch launch = prepare(problem, context);
    const detail::Scratch scratch(runtime_, launch.scratch_bytes(), context);
    std::byte* next = scratch.data();
    Problem& aligned = launch.aligned.problem;
    // Copies an operand if it must be, and returns where the kernel finds it.
    const auto align = [&](Batch::Array array, ConstMatrixView from, const void* data, const ConstMatrixView& to) {
      const std::size_t bytes = launch.aligned.copy_bytes.at(array);
      if (bytes == 0) return data;
      from.data = data;
      const MatrixView copy{next, to.dtype, to.rows, to.cols, to.row_stride, to.col_stride, to.device};
      const bool as_rows = copy.col_stride == 1;
      copy_rows_(as_rows ? from : from.transposed(), as_rows ? copy : copy.transposed(),
                 launch.aligned.members_to_copy(problem.batch, array), context.stream);
      next += bytes;
      return static_cast<const void*>(copy.data);
    };
    aligned.a.data = align(Batch::kA, problem.a, problem.a.data, aligned.a);
    aligned.batch.up = align(Batch::kUp, problem.a, problem.batch.up, aligned.a);
    aligned.b.data = align(Batch::kB, problem.b, problem.b.data, aligned.b);
    const Candidate& choice = launch.choice;
    choice.kernel->launch(launch.chip, choice.orient(aligned), choice.config, next, context.stream);
  });
}

}  // namespace halftile::gpu
