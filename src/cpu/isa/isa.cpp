#include "cpu/isa/isa.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "core/fail.hpp"

namespace halftile::detail::cpu {
namespace {

constexpr std::array<std::string_view, 5> kNames{"portable", "avx2", "avx512", "avx512bf16", "amx"};

// CPUID leaf 1, ECX
constexpr std::uint32_t kFma = 1U << 12;
constexpr std::uint32_t kOsxsave = 1U << 27;
constexpr std::uint32_t kAvx = 1U << 28;
constexpr std::uint32_t kF16c = 1U << 29;
// Leaf 7, EBX
constexpr std::uint32_t kAvx2 = 1U << 5;
constexpr std::uint32_t kAvx512F = 1U << 16;
constexpr std::uint32_t kAvx512Dq = 1U << 17;
constexpr std::uint32_t kAvx512Bw = 1U << 30;
constexpr std::uint32_t kAvx512Vl = 1U << 31;
// Leaf 7, ECX
constexpr std::uint32_t kAvx512Vnni = 1U << 11;
// Leaf 7, EDX
constexpr std::uint32_t kAmxBf16 = 1U << 22;
constexpr std::uint32_t kAmxTile = 1U << 24;
constexpr std::uint32_t kAmxInt8 = 1U << 25;
// Leaf 7, subleaf 1, EAX
constexpr std::uint32_t kAvx512Bf16 = 1U << 5;
// XCR0
constexpr std::uint64_t kXmmAndYmmState = 0b110;
constexpr std::uint64_t kOpmaskAndZmmState = 0b1110'0000;
constexpr int kTileDataBit = 18;
constexpr std::uint64_t kTileConfigAndDataState = 0b11 << (kTileDataBit - 1);

#ifdef __x86_64__
struct Registers {
  unsigned eax, ebx, ecx, edx;
};

/// Zeros for a leaf that the CPU lacks.
Registers cpuid(unsigned leaf, unsigned subleaf = 0) {
  Registers result{};
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

std::uint64_t read_xcr0() {
  std::uint32_t low = 0;
  std::uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return std::uint64_t{high} << 32 | low;
}

FeatureRegisters read_features() {
  const unsigned leaf_1_ecx = cpuid(1).ecx;
  const Registers leaf_7 = cpuid(7);
  return {.leaf_1_ecx = leaf_1_ecx,
          .leaf_7_ebx = leaf_7.ebx,
          .leaf_7_ecx = leaf_7.ecx,
          .leaf_7_edx = leaf_7.edx,
          .leaf_7_1_eax = leaf_7.eax >= 1 ? cpuid(7, 1).eax : 0,
          .xcr0 = (leaf_1_ecx & kOsxsave) != 0 ? read_xcr0() : 0};  // Without it, xgetbv faults.
}

bool request_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which headers before Linux 5.16 lack
  return syscall(SYS_arch_prctl, kRequestPermission, kTileDataBit) == 0;
}

bool intel_vendor() { return cpuid(0).ebx == signature_INTEL_ebx; }

std::string brand() {
  const std::array<Registers, 4> text{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004), Registers{}};
  return reinterpret_cast<const char*>(text.data());
}
#else
FeatureRegisters read_features() { return {}; }
bool request_tiles() { return false; }
bool intel_vendor() { return false; }
std::string brand() { return {}; }
#endif

Isa allowed_isa() {
  const char* cap = std::getenv("HALFTILE_CPU_ISA");
  if (cap == nullptr || *cap == '\0') return Isa::amx;
  const auto* found = std::find(kNames.begin(), kNames.end(), cap);
  if (found == kNames.end()) {
    fail(Error::Kind::value, "HALFTILE_CPU_ISA is \"", cap,
         "\", but must be portable, avx2, avx512, avx512bf16 or amx");
  }
  return static_cast<Isa>(found - kNames.begin());
}

}  // namespace

std::string_view name(Isa isa) { return kNames.at(static_cast<std::size_t>(isa)); }

Isa isa_of(const FeatureRegisters& registers) {
  const auto has = [](std::uint64_t bits, std::uint64_t all) { return (bits & all) == all; };
  if (!has(registers.leaf_1_ecx, kFma | kOsxsave | kAvx | kF16c) || !has(registers.leaf_7_ebx, kAvx2) ||
      !has(registers.xcr0, kXmmAndYmmState)) {
    return Isa::portable;
  }
  if (!has(registers.leaf_7_ebx, kAvx512F | kAvx512Dq | kAvx512Bw | kAvx512Vl) ||
      !has(registers.xcr0, kOpmaskAndZmmState)) {
    return Isa::avx2;
  }
  if (!has(registers.leaf_7_1_eax, kAvx512Bf16)) return Isa::avx512;
  const bool amx =
      has(registers.leaf_7_edx, kAmxTile | kAmxBf16 | kAmxInt8) && has(registers.xcr0, kTileConfigAndDataState);
  return amx ? Isa::amx : Isa::avx512bf16;
}

Isa best_isa() {
  static const Isa best = std::min(isa_of(read_features()), allowed_isa());
  return best;
}

bool has_avx512_vnni() { return best_isa() >= Isa::avx512 && (read_features().leaf_7_ecx & kAvx512Vnni) != 0; }

bool amx_is_permitted() {
  static const bool permitted = request_tiles();
  return permitted;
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
