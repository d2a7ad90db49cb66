#include "cpu/matmul/kernel_sets.hpp"

#include <algorithm>

namespace halftile::detail::cpu {
namespace {

bool amx_is_faster(const Problem& problem, const AmxTokens& from) {
  const DType b = problem.b.dtype;
  const AmxTokens::Kind kind = b == DType::int8           ? from.int8
                               : is_code(problem.a.dtype) ? from.codes
                               : b == DType::f16          ? from.f16
                                                          : from.bf16;
  const std::int64_t tokens = problem.a.is_packed() ? problem.n() : std::min(problem.m(), problem.n());
  const std::int64_t k_stride = problem.m() < problem.n() ? problem.b.row_stride : problem.a.col_stride;
  if (!problem.a.is_packed() && k_stride != 1 && tokens < from.column_major) return false;
  return tokens >= (problem.a.sparsity == Sparsity::dense ? kind.dense : kind.sparse);
}

const KernelSet* find_set(const std::vector<KernelSet>& sets, std::string_view name) {
  const auto found = std::ranges::find(sets, name, &KernelSet::name);
  return found == sets.end() ? nullptr : &*found;
}

}  // namespace

bool KernelSet::takes(Formats formats) const {
  const auto [a, b] = formats;
  if (isa == Isa::amx) return b.element != DType::f32 && (a.is_quantized() || a.element == b.element);
  if (a.is_quantized()) return isa != Isa::avx512bf16 || b.element == DType::bf16 || b.is_quantized();
  if (isa == Isa::avx512bf16) return a.element == DType::bf16 && b.element == DType::bf16;
  // A 16-bit weight also takes f32 activations, and in a dense product either side can be the weight.
  return a.element == b.element || b.element == DType::f32 || (a.element == DType::f32 && !a.is_packed());
}

bool KernelSet::runs(const Problem& problem) const {
  if (isa == Isa::amx && problem.b.dtype == DType::int8 && problem.k() > kMaxInt8Depth) return false;
  return takes(problem.formats()) && (is_permitted == nullptr || is_permitted());
}

std::vector<KernelSet> usable_sets() {
  std::vector<KernelSet> sets;
#ifdef __x86_64__
  if (best_isa() >= Isa::avx512bf16) sets.push_back({Isa::avx512bf16, avx512bf16_methods()});
  if (best_isa() >= Isa::avx512) sets.insert(is_intel() ? sets.begin() : sets.end(), {Isa::avx512, avx512_methods()});
  if (has_avx512_vnni()) {
    for (KernelSet& set : sets) use_avx512vnni(set.methods.quantized);
  }
  if (best_isa() >= Isa::amx) {
    sets.push_back({.isa = Isa::amx, .methods = avx512_methods(), .is_permitted = amx_is_permitted});
    sets.back().methods.amx = amx_methods();
  }
  if (best_isa() >= Isa::avx2) sets.push_back({Isa::avx2, avx2_methods()});
#endif
  sets.push_back({Isa::portable, portable_methods()});
  return sets;
}

std::vector<KernelSet>& unlisted_sets() {
  static auto& sets = *new std::vector<KernelSet>;  // Never destroyed, like the back end
  return sets;
}

const KernelSet* choose_set(const std::vector<KernelSet>& sets, const Problem& problem, std::string_view name,
                            const AmxTokens& amx_tokens) {
  const KernelSet* set = name.empty() ? &sets.front() : find_set(sets, name);
  if (name.empty() && amx_is_faster(problem, amx_tokens)) {
    if (const KernelSet* amx = find_set(sets, cpu::name(Isa::amx))) set = amx;
  }
  if (set == nullptr) set = find_set(unlisted_sets(), name);
  return set == nullptr || set->runs(problem) ? set : find_set(sets, cpu::name(Isa::avx512));
}

}  // namespace halftile::detail::cpu
