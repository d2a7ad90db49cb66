// The blocking loops of every CPU product.
//
// A thread takes a tile of D and keeps its f32 accumulators in scratch memory. For each step along K it packs a block
// of B, then runs down A a block of rows at a time. In the last step, each block's accumulators go through the epilogue
// while they are in the cache, so D is written once and may be the addend. No two threads share an accumulator: the
// bits do not depend on their number.
#include "cpu/matmul/multiplier.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>

#include "core/fail.hpp"
#include "core/join.hpp"
#include "core/types.hpp"
#include "cpu/isa/isa.hpp"
#include "cpu/matmul/blocking.hpp"
#include "cpu/matmul/kernel_sets.hpp"
#include "cpu/matmul/members.hpp"
#include "cpu/pack/quantized_packing.hpp"
#include "host/kept_scratch.hpp"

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

/// An i32 result has no epilogue. Its accumulators are column-major.
void copy_integers(const ConstMatrixView& acc, const MatrixView& d) {
  for (std::int64_t col = 0; col < d.cols; ++col) {
    for (std::int64_t row = 0; row < d.rows; ++row)
      std::memcpy(kernel::address<std::int32_t>(d, row, col), kernel::address<float>(acc, row, col), sizeof(float));
  }
}

/// With a gate, a tile takes two passes. The first leaves its results in f32, laid out as the accumulators are, and
/// the second multiplies its sums by those.
struct GatePass {
  float* results = nullptr;
  bool is_second = false;
};

/// Computes one tile of D.
class Tile {
 public:
  Tile(const Blocking& blocking, const Methods& methods, std::int64_t index, GatePass gate = {})
      : gate_(gate),
        blocking_(blocking),
        problem_(blocking.problem),
        methods_(methods),
        first_row_(index % blocking.row_tiles() * blocking.tile_rows),
        end_row_(std::min(first_row_ + blocking.tile_rows, problem_.m())),
        col_(index / blocking.row_tiles() * blocking.tile_cols),
        cols_(static_cast<int>(std::min<std::int64_t>(blocking.tile_cols, problem_.n() - col_))) {
    if (is_code(problem_.a.dtype)) packing_.emplace(problem_.m(), problem_.k(), problem_.quantization.a);
  }

  void compute(float* packed_b) const {
    const Method& method = blocking_.method;
    float* const scratch = packed_b + blocking_.b_words();
    // With one or two columns, AMD's cores read A 1.5 times as fast without software prefetches as with them.
    const bool prefetch = cols_ > 2 || is_intel();
    for (std::int64_t k = 0; k == 0 || k < problem_.k(); k += blocking_.depth) {
      pack_b(k, packed_b);
      float* acc = scratch + method.scratch_words;
      for (std::int64_t row = first_row_; row < end_row_; row += method.a_block_rows) {
        const QuantizedArgs quantized = packing_ ? quantized_args(*packing_, row, k) : QuantizedArgs{};
        const ConstMatrixView next_a = a_block_after(row, k);
        KernelArgs args{.a = a_block(row, k),
                        .b = packed_b,
                        .cols = cols_,
                        .all_cols = problem_.n(),
                        .acc = acc,
                        .acc_stride = blocking_.acc_stride(),
                        .first = k == 0,
                        .last = k + blocking_.depth >= problem_.k(),
                        .scratch = scratch,
                        .prefetch = prefetch,
                        .next_a = next_a,
                        .next = problem_.a.is_packed() ? cells_of(next_a) : Region{},
                        .quantized = &quantized,
                        .a_is_packed = problem_.a.is_packed()};
        if (args.last) {
          multiply_and_finish(args, row);
        } else {
          method.multiply(args);
        }
        if (blocking_.keeps_accumulators()) acc += blocking_.block_acc_words();
      }
    }
  }

 private:
  void pack_b(std::int64_t k, float* packed_b) const {
    const auto b = slice<ConstMatrixView>(problem_.b, k, col_, blocking_.depth, cols_);
    if (!is_code(b.dtype)) return blocking_.method.pack_b(b, packed_b);
    blocking_.method.pack_codes(b, slice(problem_.quantization.b_zero_points, 0, col_, 1, cols_), packed_b);
  }

  [[nodiscard]] QuantizedArgs quantized_args(const QuantizedPacking& packing, std::int64_t row, std::int64_t k) const {
    constexpr int kExactDepth = 512;  // So many products of at most 128 * 255 stay below 2^24.
    ConstMatrixView b_scales = problem_.quantization.b_scales;
    const bool b_has_groups = b_scales.rows > 1;
    if (!b_has_groups) b_scales.row_stride = 0;
    return {.cell = packing.cell,
            .record = packing.record,
            .records = static_cast<const std::byte*>(problem_.a.data) + packing.record_offset(row / kPanelRows, 0),
            .panel_record_bytes = packing.groups * packing.record.bytes(),
            .segment_record_bytes = packing.groups > 1 ? packing.record.bytes() : 0,
            .segment_cells = blocking_.is_exact() ? kExactDepth / kCellCols
                             : b_has_groups       ? kFp8Block / kCellCols
                                                  : packing.group_cells,
            .first_cell = k / kCellCols,
            .b_scales = slice(b_scales, 0, col_, b_scales.rows, cols_),
            .b_zero_points = slice(problem_.quantization.b_zero_points, 0, col_, 1, cols_),
            .exact = blocking_.is_exact(),
            .integer_result = problem_.d.dtype == DType::i32};
  }

  /// Of so many columns of one panel of a packed A.
  [[nodiscard]] std::int64_t packed_bytes(std::int64_t cols) const {
    return packing_ ? kernel::ceil_div(cols, kCellCols) * packing_->cell.bytes() : panel_bytes(cols, problem_.a.dtype);
  }

  [[nodiscard]] ConstMatrixView a_block(std::int64_t row, std::int64_t k) const {
    const ConstMatrixView& a = problem_.a;
    ConstMatrixView block =
        slice(a, row, k, std::min<std::int64_t>(blocking_.method.a_block_rows, end_row_ - row), blocking_.depth);
    if (problem_.a.is_packed()) {
      block.row_stride = packed_bytes(a.cols);
      block.data = static_cast<const std::byte*>(a.data) + row / kPanelRows * block.row_stride + packed_bytes(k);
    }
    return block;
  }

  [[nodiscard]] ConstMatrixView a_block_after(std::int64_t row, std::int64_t k) const {
    row += blocking_.method.a_block_rows;
    if (row >= end_row_) {
      row = first_row_;
      k += blocking_.depth;
    }
    return k < problem_.k() ? a_block(row, k) : ConstMatrixView{};
  }

  [[nodiscard]] Region cells_of(const ConstMatrixView& a) const {
    return {static_cast<const std::byte*>(a.data), a.row_stride, static_cast<int>(packed_bytes(a.cols)),
            static_cast<int>(kernel::ceil_div(a.rows, kPanelRows))};
  }

  void multiply_and_finish(KernelArgs args, std::int64_t row) const {
    const std::int64_t rows = args.a.rows;
    Problem part = problem_;
    part.d = slice(part.d, row, col_, rows, cols_);
    part.epilogue.addend = slice(part.epilogue.addend, row, col_, rows, cols_);
    part.epilogue.bias = slice(part.epilogue.bias, row, col_, rows, cols_);
    if (!is_likely_cached(problem_.d)) {
      args.result = region_of(part.d);
      if (part.epilogue.addend.data != part.d.data) args.addend = region_of(part.epilogue.addend);
    }
    blocking_.method.multiply(args);
    ConstMatrixView view{args.acc, DType::f32, rows, cols_, blocking_.acc_stride(), 1};
    if (blocking_.method.acc_is_column_major) std::swap(view.row_stride, view.col_stride);
    if (part.d.dtype == DType::i32) return copy_integers(view, part.d);
    if (gate_.results != nullptr) apply_gate(part, args.acc, view, row);
    methods_.finish(part, view);
  }

  void apply_gate(Problem& part, float* acc, const ConstMatrixView& view, std::int64_t row) const {
    float* const results =
        gate_.results + (row - first_row_) / blocking_.method.a_block_rows * blocking_.block_acc_words();
    if (!gate_.is_second) {
      part.d = {results, DType::f32, view.rows, view.cols, view.row_stride, view.col_stride};
      return;
    }
    const ConstMatrixView lines = blocking_.method.acc_is_column_major ? view.transposed() : view;
    for (std::int64_t line = 0; line < lines.rows; ++line) {
      const std::int64_t first = line * lines.row_stride;
      for (std::int64_t i = first; i < first + lines.cols; ++i) acc[i] *= results[i];
    }
    part.epilogue = {};
  }

  GatePass gate_;
  const Blocking& blocking_;
  const Problem& problem_;
  const Methods& methods_;
  std::int64_t first_row_;
  std::int64_t end_row_;
  std::int64_t col_;
  int cols_;
  std::optional<QuantizedPacking> packing_;  ///< If A is quantised
};

std::size_t scratch_bytes_of(const Blocking& blocking) {
  return blocking.team.workers() * blocking.worker_words() * sizeof(float);
}

/// One member of a batch, cut for some threads.
class Member {
 public:
  Member(const Problem& problem, const Methods& methods, int threads)
      : methods_(methods), blocking_(problem, methods, {.threads = threads}) {
    if (!problem.batch.is_gated) return;
    // The same shapes and strides give the same tiles.
    Problem up = problem;
    up.a.data = problem.batch.up;
    up_.emplace(up, methods, Context{.threads = threads});
  }

  [[nodiscard]] std::int64_t worker_words() const {
    const std::int64_t blocks = up_ ? kernel::ceil_div(blocking_.tile_rows, blocking_.method.a_block_rows) : 0;
    return blocking_.worker_words() + blocks * blocking_.block_acc_words();
  }

  /// Computes one of `pieces` equal shares of the tiles.
  void compute(int piece, int pieces, float* scratch) const {
    float* const gate = up_ ? scratch + blocking_.worker_words() : nullptr;
    for (std::int64_t tile = piece; tile < blocking_.tiles(); tile += pieces) {
      Tile(blocking_, methods_, tile, {gate}).compute(scratch);
      if (up_) Tile(*up_, methods_, tile, {gate, /*is_second=*/true}).compute(scratch);
    }
  }

 private:
  const Methods& methods_;
  Blocking blocking_;
  std::optional<Blocking> up_;
};

/// Refuses a type that `with_type` or `with_cell` has no branch for, even if a row of the table offers it.
void check_kernel_types(const Problem& problem) {
  constexpr const char* kCode = "the CPU's product";
  using enum DType;
  for (const DType dtype : {problem.a.dtype, problem.b.dtype})
    require_type(dtype, {f16, bf16, f32, int4, int8, fp8}, kCode);
  require_type(problem.d.dtype, {f16, bf16, f32, i32}, kCode);
}

std::vector<KernelRow> rows_of(const std::vector<KernelSet>& sets) {
  constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::f32};
  std::vector<KernelRow> rows;
  for (const KernelSet& set : sets) {
    for (const DType a : kTypes) {
      for (const DType b : kTypes) {
        for (const Formats formats : {Formats{dense(a), dense(b)}, Formats{two_of_four(a), dense(b)}}) {
          if (set.takes(formats)) rows.push_back({set.name, formats});
        }
      }
    }
    for (const Formats formats : quantized_formats(kTypes, Layout::strided)) {
      if (set.takes(formats)) rows.push_back({set.name, formats});
    }
  }
  return rows;
}

class CpuMultiplier final : public Multiplier {
 public:
  explicit CpuMultiplier(std::vector<KernelSet> sets) : Multiplier(rows_of(sets)), sets_(std::move(sets)) {}

  [[nodiscard]] std::string kernel_name(const Problem& problem, const Context& context) const override {
    const KernelSet& set = choose(problem, context);
    return concat(set.name, " ", Blocking(problem, set.methods, context).method.name);
  }

  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Context& context) const override {
    // The groups' sizes must play no part, so they get what any product with a gate can need.
    if (problem.batch.is_grouped()) return available_threads(context) * 2 * kMostWorkerBytes;
    if (!problem.batch.is_one_product()) return plan(Members(problem), context).scratch_bytes();
    return scratch_bytes_of(Blocking(problem, choose(problem, context).methods, context));
  }

  void multiply(const Problem& problem, const Context& context) const override {
    check_kernel_types(problem);
    if (!problem.batch.is_one_product()) return multiply_members(problem, context);
    const Methods& chosen = choose(problem, context).methods;
    const Blocking blocking(problem, chosen, context);
    const Scratch scratch(runtime_, scratch_bytes_of(blocking), context);
    blocking.team.for_each(blocking.tiles(), [&](std::int64_t tile, int worker) {
      Tile(blocking, chosen, tile).compute(reinterpret_cast<float*>(scratch.data()) + worker * blocking.worker_words());
    });
  }

 private:
  struct Plan {
    Team team;
    int most_pieces;
    std::int64_t worker_words;

    [[nodiscard]] std::size_t scratch_bytes() const { return team.workers() * worker_words * sizeof(float); }
  };

  [[nodiscard]] Plan plan(const Members& members, const Context& context) const {
    const int threads = available_threads(context);
    double total = 0;
    int most_pieces = 1;
    std::int64_t words = 0;
    for (std::int64_t index = 0; index < (members.are_alike() ? 1 : members.size()); ++index) {
      const Problem problem = members.at(index);
      const int pieces = members.threads_for(index, threads);
      const Methods& methods = choose(problem, context).methods;
      total += nanoseconds(problem, methods) * (problem.batch.is_gated ? 2 : 1);
      most_pieces = std::max(most_pieces, pieces);
      words = std::max(words, Member(problem, methods, pieces).worker_words());
    }
    return {Team(context, members.are_alike() ? total * static_cast<double>(members.size()) : total), most_pieces,
            words};
  }

  /// The pieces of all members share one team, so that small ones do not each wait for their slowest thread.
  void multiply_members(const Problem& whole, const Context& context) const {
    std::ignore = choose(whole, context);  // Refuses a wrong name, even if every group is empty.
    const Members members(whole);
    const Plan planned = plan(members, context);
    const Scratch scratch(runtime_, planned.scratch_bytes(), context);
    const int threads = available_threads(context);
    planned.team.for_each(members.size() * planned.most_pieces, [&](std::int64_t task, int worker) {
      const std::int64_t index = task / planned.most_pieces;
      const auto piece = static_cast<int>(task % planned.most_pieces);
      const int pieces = members.threads_for(index, threads);
      if (piece >= pieces) return;
      const Problem problem = members.at(index);
      Member(problem, choose(problem, context).methods, pieces)
          .compute(piece, pieces, reinterpret_cast<float*>(scratch.data()) + worker * planned.worker_words);
    });
    members.clear_the_rest();
  }

  [[nodiscard]] const KernelSet& choose(const Problem& problem, const Context& context) const {
    const KernelSet* const set = choose_set(sets_, problem, context.kernel);
    if (set != nullptr) return *set;
    for (const Isa isa : {Isa::avx2, Isa::avx512, Isa::avx512bf16, Isa::amx}) {
      if (context.kernel == name(isa))
        fail(Error::Kind::value, "this device has no kernel \"", context.kernel,
             "\", as the CPU lacks its instructions or HALFTILE_CPU_ISA rules them out; it has ", join(kernels()));
    }
    fail_unknown_kernel(context);
  }

  KeptScratch runtime_;
  std::vector<KernelSet> sets_;
};

}  // namespace

std::unique_ptr<Multiplier> make_multiplier() { return std::make_unique<CpuMultiplier>(usable_sets()); }

}  // namespace halftile::detail::cpu
