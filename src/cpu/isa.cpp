#include "cpu/isa.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "fail.hpp"

namespace halftile::detail::cpu {
namespace {

constexpr std::array<std::string_view, 4> kNames{"portable", "avx2", "avx512", "avx512bf16"};

#ifdef __x86_64__
struct Registers {
  unsigned eax, ebx, ecx, edx;
};

Registers cpuid(unsigned leaf) {
  Registers result{};
  __get_cpuid(leaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

Isa supported_isa() {
  __builtin_cpu_init();  // A static initialiser may be the first caller.
  const bool f16c = (cpuid(1).ecx & bit_F16C) != 0;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !f16c) return Isa::portable;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return Isa::avx2;
  }
  return __builtin_cpu_supports("avx512bf16") ? Isa::avx512bf16 : Isa::avx512;
}

bool intel_vendor() { return cpuid(0).ebx == signature_INTEL_ebx; }

std::string brand() {
  const std::array<Registers, 4> text{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004), Registers{}};
  return reinterpret_cast<const char*>(text.data());
}
#else
Isa supported_isa() { return Isa::portable; }
bool intel_vendor() { return false; }
std::string brand() { return {}; }
#endif

Isa allowed_isa() {
  const char* cap = std::getenv("HALFTILE_CPU_ISA");
  if (cap == nullptr || *cap == '\0') return Isa::avx512bf16;
  const auto* found = std::find(kNames.begin(), kNames.end(), cap);
  if (found == kNames.end()) {
    fail(Error::Kind::value, "HALFTILE_CPU_ISA is \"", cap, "\", but must be portable, avx2, avx512 or avx512bf16");
  }
  return static_cast<Isa>(found - kNames.begin());
}

}  // namespace

std::string_view name(Isa isa) { return kNames.at(static_cast<std::size_t>(isa)); }

Isa best_isa() {
  static const Isa best = std::min(supported_isa(), allowed_isa());
  return best;
}

bool is_intel() {
  static const bool intel = intel_vendor();
  return intel;
}

std::string model_name() {
  const std::string padded = brand();
  const std::size_t first = padded.find_first_not_of(' ');
  return first == std::string::npos ? "CPU" : padded.substr(first, padded.find_last_not_of(' ') + 1 - first);
}

}  // namespace halftile::detail::cpu
