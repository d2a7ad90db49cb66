// The kernels of each instruction set that this CPU runs, and which set takes a product.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/isa/isa.hpp"
#include "cpu/matmul/method.hpp"

namespace halftile::detail::cpu {

struct KernelSet {
  Isa isa;
  Methods methods;
  std::string_view name = cpu::name(isa);
  /// Asked before each product, if the operating system has a say.
  bool (*is_permitted)() = nullptr;

  [[nodiscard]] bool takes(Formats formats) const;
  [[nodiscard]] bool runs(const Problem& problem) const;
};

/// The fewest tokens with which a kind of product runs on AMX unless a kernel is named.
struct AmxTokens {
  static constexpr std::int64_t kNever = INT64_MAX;

  struct Kind {
    std::int64_t dense = kNever;
    std::int64_t sparse = kNever;
  };

  Kind bf16{};
  Kind f16{};
  Kind codes{};  ///< A quantised weight, with activations other than int8
  Kind int8{};
  std::int64_t column_major = 0;  ///< If the larger operand is dense and does not lie along K, it takes these too.
};

/// Measured on Sapphire Rapids; docs/dev/cpu.md says how.
inline constexpr AmxTokens kAmxTokens{
    .bf16 = {5, 2}, .f16 = {32, 32}, .codes = {4, 5}, .int8 = {1, 7}, .column_major = 80};

/// The default first.
std::vector<KernelSet> usable_sets();

/// Sets that a context can name, but that `kernels` leaves out. Only the tests add any: their model of AMX.
std::vector<KernelSet>& unlisted_sets();

/// Null if no set has that name. An empty one is the default. What a set cannot run goes to `avx512`.
const KernelSet* choose_set(const std::vector<KernelSet>& sets, const Problem& problem, std::string_view name,
                            const AmxTokens& amx_tokens = kAmxTokens);

}  // namespace halftile::detail::cpu
