#include "gpu/multiplier.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "fail.hpp"
#include "gpu/aligned_operand.hpp"

namespace halftile::gpu {
namespace {

constexpr std::int64_t kShortSide = 32;

std::string_view first_word(std::string_view name) { return name.substr(0, name.find('-')); }

/// A problem as the kernels will see it. An operand that needs a copy has null data.
struct AlignedProblem {
  explicit AlignedProblem(const Problem& original, bool whole_chunks = false) : problem(original) {
    if (!original.sparse) {
      const AlignedOperand a(original.a, whole_chunks);
      problem.a = a.view;
      a_bytes = a.copy_bytes;
    }
    const AlignedOperand b(original.b.transposed(), whole_chunks);
    problem.b = b.view.transposed();
    b_bytes = b.copy_bytes;
  }

  Problem problem;
  std::size_t a_bytes = 0;
  std::size_t b_bytes = 0;
};

/// All that a family may look at to rate a problem.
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
      : views{View(problem.a), View(problem.b), View(problem.d), View(problem.addend)},
        activation(problem.activation),
        sparse(problem.sparse) {}

  bool operator==(const Signature&) const = default;

  std::array<View, 4> views;
  Activation activation{};
  bool sparse = false;
};

}  // namespace

struct Multiplier::Choice {
  const Family* family = nullptr;
  Config config;
  bool transposed = false;

  [[nodiscard]] Problem orient(const Problem& problem) const { return transposed ? problem.transposed() : problem; }

  [[nodiscard]] std::string name() const {
    const auto option = [](const char* label, int value) { return value > 1 ? label + std::to_string(value) : ""; };
    return std::string(family->name()) + ":" + std::to_string(config.rows) + "x" + std::to_string(config.cols) +
           option("/stages", config.stages) + option("/split", config.splits) + option("/down", config.sharers.down) +
           option("/across", config.sharers.across) + (transposed ? "/transposed" : "");
  }
};

struct Multiplier::Plan {
  AlignedProblem aligned;
  Choice choice;

  [[nodiscard]] std::size_t scratch_bytes() const {
    return aligned.a_bytes + aligned.b_bytes +
           choice.family->scratch_bytes(choice.orient(aligned.problem), choice.config);
  }
};

Multiplier::Multiplier(const Runtime& runtime, std::vector<std::unique_ptr<Family>> families, CopyRows copy_rows)
    : runtime_(runtime), families_(std::move(families)), copy_rows_(copy_rows) {}

std::vector<std::string> Multiplier::kernels() const {
  std::vector<std::string> names;
  for (const auto& family : families_) {
    for (const std::string_view name : {first_word(family->name()), family->name()}) {
      if (std::find(names.begin(), names.end(), name) == names.end()) names.emplace_back(name);
    }
  }
  return names;
}

template <class Visit>
void Multiplier::for_each_choice(const Problem& aligned, std::string_view wanted, Visit visit) const {
  if (wanted.empty()) wanted = first_word(families_.front()->name());
  for (const auto& family : families_) {
    if (wanted != family->name() && wanted != first_word(family->name())) continue;
    Choice choice{family.get(), {}};
    const Family::Offer offer = [&](const Config& config) {
      choice.config = config;
      visit(choice);
    };
    // Tiles adapt to N more finely than to M, so a dense problem is tried both ways unless a side is short enough for N
    // alone.
    if (aligned.sparse || aligned.m() > kShortSide || aligned.m() >= aligned.n()) family->propose(aligned, offer);
    choice.transposed = true;
    if (!aligned.sparse && (aligned.n() > kShortSide || aligned.n() > aligned.m())) {
      family->propose(aligned.transposed(), offer);
    }
  }
}

Multiplier::Choice Multiplier::choose(const Problem& aligned, const Context& context) const {
  const std::string_view wanted = context.kernel.substr(0, context.kernel.find(':'));
  const bool exact = wanted != context.kernel;
  Choice best;
  const auto keep_best = [&](const Choice& choice) {
    if (exact && choice.name() != context.kernel) return;
    if (best.family == nullptr || choice.config.microseconds < best.config.microseconds) best = choice;
  };
  for_each_choice(aligned, wanted, keep_best);
  if (best.family != nullptr) return best;

  const std::vector<std::string> known = kernels();
  if (!context.kernel.empty() && std::find(known.begin(), known.end(), context.kernel) == known.end()) {
    fail_unknown_kernel(context);
  }
  for_each_choice(aligned, families_.back()->name(), keep_best);
  if (best.family == nullptr) {
    detail::fail(Error::Kind::value, "the product ", aligned.m(), "x", aligned.n(), "x", aligned.k(),
                 " is too large for one call on this device");
  }
  return best;
}

Multiplier::Plan Multiplier::plan(const Problem& problem, const Context& context) const {
  const AlignedProblem aligned(problem);
  const auto plan_for = [&](const Choice& choice) {
    return Plan{choice.family->reads_whole_chunks() ? AlignedProblem(problem, true) : aligned, choice};
  };
  if (!context.kernel.empty()) return plan_for(choose(aligned.problem, context));

  // Rating every configuration can take longer than the product, and a model repeats a few shapes.
  struct Recent {
    const Multiplier* owner = nullptr;
    detail::Partition partition;
    Signature signature;
    Choice choice;
  };
  thread_local std::array<Recent, 16> recent;
  thread_local std::size_t oldest = 0;
  const Signature signature(aligned.problem);
  const detail::Partition partition = runtime_.partition();
  for (const Recent& entry : recent) {
    if (entry.owner == this && entry.signature == signature && entry.partition == partition)
      return plan_for(entry.choice);
  }
  const Choice choice = choose(aligned.problem, context);
  recent[oldest++ % recent.size()] = {this, partition, signature, choice};
  return plan_for(choice);
}

std::vector<Multiplier::Candidate> Multiplier::candidates(const Problem& problem, const Context& context) const {
  std::vector<Candidate> found;
  runtime_.as_current(context.stream, [&] {
    for_each_choice(AlignedProblem(problem).problem, context.kernel, [&](const Choice& choice) {
      found.push_back({choice.name(), choice.config.microseconds});
    });
  });
  return found;
}

std::string Multiplier::kernel_name(const Problem& problem, const Context& context) const {
  std::string name;
  runtime_.as_current(context.stream, [&] { name = plan(problem, context).choice.name(); });
  return name;
}

std::size_t Multiplier::scratch_bytes(const Problem& problem, const Context& context) const {
  std::size_t bytes = 0;
  runtime_.as_current(context.stream, [&] { bytes = plan(problem, context).scratch_bytes(); });
  return bytes;
}

void Multiplier::multiply(const Problem& problem, const Context& context) const {
  runtime_.as_current(context.stream, [&] {
    Plan chosen = plan(problem, context);
    const detail::Scratch scratch(runtime_, chosen.scratch_bytes(), context);
    std::byte* next = scratch.data();
    const auto align = [&](const ConstMatrixView& from, ConstMatrixView& to, std::size_t bytes) {
      if (bytes == 0) return;
      const MatrixView copy{next, to.dtype, to.rows, to.cols, to.row_stride, to.col_stride, to.device};
      const bool as_rows = copy.col_stride == 1;
      copy_rows_(as_rows ? from : from.transposed(), as_rows ? copy : copy.transposed(), context.stream);
      to = copy;
      next += bytes;
    };
    auto& [aligned, choice] = chosen;
    align(problem.a, aligned.problem.a, aligned.a_bytes);
    align(problem.b, aligned.problem.b, aligned.b_bytes);
    choice.family->launch(choice.orient(aligned.problem), choice.config, next, context.stream);
  });
}

}  // namespace halftile::gpu
