// The blocking loops of every CPU product.
//
// A thread takes a tile of D and keeps its f32 sums in scratch memory. For each block along K it packs B, then runs
// down A a strip of rows at a time. After the last block a strip goes through the epilogue while it is in the cache, so
// D is written once and may be X. No two threads share a sum: the bits do not depend on their number.
#include "cpu/matmul/multiplier.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "cpu/isa/isa.hpp"
#include "cpu/matmul/plan.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {
namespace {

/// The memory of a view, if it lies in runs.
Region region_of(ConstMatrixView view) {
  if (view.col_stride != 1) view = view.transposed();
  if (view.col_stride != 1 || view.data == nullptr) return {};
  return {static_cast<const std::byte*>(view.data), view.row_stride * size_of(view.dtype),
          static_cast<int>(view.cols * size_of(view.dtype)), static_cast<int>(view.rows)};
}

/// To prefetch a result that is in a cache would cost up to a tenth of the time.
bool is_likely_cached(const ConstMatrixView& view) {
  constexpr std::int64_t kMostElements = 512 * 512;
  return view.rows * view.cols <= kMostElements;
}

/// Computes one tile of D.
class Tile {
 public:
  Tile(const Plan& plan, const Methods& methods, std::int64_t index)
      : plan_(plan),
        problem_(plan.problem),
        methods_(methods),
        first_row_(index % plan.row_tiles() * plan.tile_rows),
        end_row_(std::min(first_row_ + plan.tile_rows, problem_.m())),
        col_(index / plan.row_tiles() * plan.tile_cols),
        cols_(static_cast<int>(std::min<std::int64_t>(plan.tile_cols, problem_.n() - col_))) {}

  void compute(float* packed_b) const {
    const Method& method = plan_.method;
    float* const scratch = packed_b + plan_.b_words();
    // AMD's cores stream half as fast again on their own as under a prefetch of each line.
    const bool prefetch = cols_ > 2 || is_intel();
    for (std::int64_t k = 0; k == 0 || k < problem_.k(); k += plan_.depth) {
      method.pack(slice<ConstMatrixView>(problem_.b, k, col_, plan_.depth, cols_), packed_b);
      float* sums = scratch + method.scratch_words;
      for (std::int64_t row = first_row_; row < end_row_; row += method.strip_rows) {
        Strip strip{.a = a_strip(row, k),
                    .b = packed_b,
                    .cols = cols_,
                    .sums = sums,
                    .sums_stride = plan_.sums_stride(),
                    .first = k == 0,
                    .last = k + plan_.depth >= problem_.k(),
                    .scratch = scratch,
                    .prefetch = prefetch,
                    .next = problem_.a.is_packed() ? cells_after(row, k) : Region{}};
        if (strip.last) {
          multiply_and_finish(strip, row);
        } else {
          method.multiply(strip);
        }
        if (plan_.keeps_sums()) sums += plan_.strip_sums_words();
      }
    }
  }

 private:
  [[nodiscard]] ConstMatrixView a_strip(std::int64_t row, std::int64_t k) const {
    const ConstMatrixView& a = problem_.a;
    ConstMatrixView strip =
        slice(a, row, k, std::min<std::int64_t>(plan_.method.strip_rows, end_row_ - row), plan_.depth);
    if (problem_.a.is_packed()) {
      strip.row_stride = panel_bytes(a.cols, a.dtype);
      strip.data =
          static_cast<const std::byte*>(a.data) + row / kPanelRows * strip.row_stride + panel_bytes(k, a.dtype);
    }
    return strip;
  }

  /// The memory of the sparse strip that follows this one.
  [[nodiscard]] Region cells_after(std::int64_t row, std::int64_t k) const {
    row += plan_.method.strip_rows;
    if (row >= end_row_) {
      row = first_row_;
      k += plan_.depth;
    }
    if (k >= problem_.k()) return {};
    const ConstMatrixView a = a_strip(row, k);
    return {static_cast<const std::byte*>(a.data), a.row_stride, static_cast<int>(panel_bytes(a.cols, a.dtype)),
            static_cast<int>(kernel::ceil_div(a.rows, kPanelRows))};
  }

  void multiply_and_finish(Strip strip, std::int64_t row) const {
    const std::int64_t rows = strip.a.rows;
    Problem part = problem_;
    part.d = slice(part.d, row, col_, rows, cols_);
    part.epilogue.addend = slice(part.epilogue.addend, row, col_, rows, cols_);
    part.epilogue.bias = slice(part.epilogue.bias, row, col_, rows, cols_);
    if (!is_likely_cached(problem_.d)) {
      strip.result = region_of(part.d);
      if (part.epilogue.addend.data != part.d.data) strip.addend = region_of(part.epilogue.addend);
    }
    plan_.method.multiply(strip);
    ConstMatrixView view{strip.sums, DType::f32, rows, cols_, plan_.sums_stride(), 1};
    if (plan_.method.sums_are_column_major) std::swap(view.row_stride, view.col_stride);
    methods_.finish(part, view);
  }

  const Plan& plan_;
  const Problem& problem_;
  const Methods& methods_;
  std::int64_t first_row_;
  std::int64_t end_row_;
  std::int64_t col_;
  int cols_;
};

std::size_t scratch_bytes_of(const Plan& plan) { return plan.team.workers() * plan.worker_words() * sizeof(float); }

/// The kernels of one instruction set.
struct KernelSet {
  Isa isa;
  Methods methods;

  /// A 16-bit weight also takes f32 activations, and in a dense product either side can be the weight.
  [[nodiscard]] bool takes(Formats formats) const {
    const auto [a, b] = formats;
    if (isa == Isa::avx512bf16) return a.element == DType::bf16 && b.element == DType::bf16;
    return a.element == b.element || b.element == DType::f32 || (a.element == DType::f32 && !a.is_packed());
  }
};

/// The fastest first.
std::vector<KernelSet> usable_sets() {
  std::vector<KernelSet> sets;
#ifdef __x86_64__
  if (best_isa() >= Isa::avx512bf16) sets.push_back({Isa::avx512bf16, avx512bf16_methods()});
  if (best_isa() >= Isa::avx512) sets.insert(is_intel() ? sets.begin() : sets.end(), {Isa::avx512, avx512_methods()});
  if (best_isa() >= Isa::avx2) sets.push_back({Isa::avx2, avx2_methods()});
#endif
  sets.push_back({Isa::portable, portable_methods()});
  return sets;
}

std::vector<KernelRow> rows_of(const std::vector<KernelSet>& sets) {
  constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::f32};
  std::vector<KernelRow> rows;
  for (const KernelSet& set : sets) {
    for (const DType a : kTypes) {
      for (const DType b : kTypes) {
        for (const Formats formats : {Formats{dense(a), dense(b)}, Formats{two_of_four(a), dense(b)}}) {
          if (set.takes(formats)) rows.push_back({name(set.isa), formats});
        }
      }
    }
  }
  return rows;
}

class CpuMultiplier final : public Multiplier {
 public:
  CpuMultiplier(const Runtime& runtime, std::vector<KernelSet> sets)
      : Multiplier(rows_of(sets)), runtime_(runtime), sets_(std::move(sets)) {}

  [[nodiscard]] std::string kernel_name(const Problem& problem, const Context& context) const override {
    const KernelSet& set = choose(problem, context);
    return concat(name(set.isa), " ", Plan(problem, set.methods, context).method.name);
  }

  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Context& context) const override {
    return scratch_bytes_of(Plan(problem, choose(problem, context).methods, context));
  }

  void multiply(const Problem& problem, const Context& context) const override {
    const Methods& chosen = choose(problem, context).methods;
    const Plan plan(problem, chosen, context);
    const Scratch scratch(runtime_, scratch_bytes_of(plan), context);
    plan.team.for_each(plan.tiles(), [&](std::int64_t tile, int worker) {
      Tile(plan, chosen, tile).compute(reinterpret_cast<float*>(scratch.data()) + worker * plan.worker_words());
    });
  }

 private:
  [[nodiscard]] const KernelSet& choose(const Problem& problem, const Context& context) const {
    const auto find = [&](std::string_view wanted) {
      return std::find_if(sets_.begin(), sets_.end(), [&](const KernelSet& set) { return name(set.isa) == wanted; });
    };
    const auto chosen = context.kernel.empty() ? sets_.begin() : find(context.kernel);
    if (chosen == sets_.end()) fail_unknown_kernel(context);
    return chosen->takes(problem.formats()) ? *chosen : *find(name(Isa::avx512));
  }

  const Runtime& runtime_;
  std::vector<KernelSet> sets_;
};

}  // namespace

std::unique_ptr<Multiplier> make_multiplier(const Runtime& runtime) {
  return std::make_unique<CpuMultiplier>(runtime, usable_sets());
}

}  // namespace halftile::detail::cpu
