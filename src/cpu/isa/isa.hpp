// The instruction sets that kernels are built for, and which of them this CPU runs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace halftile::detail::cpu {

/// Each includes those before it. `avx2` has FMA and F16C, `avx512` is F, BW, DQ and VL, and `amx` has the tiles
/// with bf16 and int8.
enum class Isa : std::uint8_t { portable, avx2, avx512, avx512bf16, amx };

std::string_view name(Isa isa);

/// What an x86 CPU and its operating system say of their features. A leaf that the CPU lacks is 0.
struct FeatureRegisters {
  std::uint32_t leaf_1_ecx = 0;
  std::uint32_t leaf_7_ebx = 0;
  std::uint32_t leaf_7_ecx = 0;
  std::uint32_t leaf_7_edx = 0;
  std::uint32_t leaf_7_1_eax = 0;
  std::uint64_t xcr0 = 0;  ///< The registers that the operating system saves.
};

/// The vendor plays no part, unlike in `__builtin_cpu_supports`, which finds no feature on one that it does not know.
Isa isa_of(const FeatureRegisters& registers);

/// The last that this CPU runs and HALFTILE_CPU_ISA allows. Throws if that variable names none of them.
Isa best_isa();

/// Whether AVX-512 is allowed and has vpdpbusd. It changes no result, so it has no name of its own.
bool has_avx512_vnni();

/// Linux lets a process use the tiles only once it has asked, which the first call does. It refuses if a thread's
/// alternate signal stack has no room for them.
bool amx_is_permitted();

/// Intel's cores run vdpbf16ps at half the rate of f32 multiplications, and need more help to keep memory busy.
bool is_intel();

/// Such as "AMD EPYC 9654 96-Core Processor".
std::string model_name();

}  // namespace halftile::detail::cpu
