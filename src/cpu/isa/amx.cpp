// The tile instructions of AMX. They are assembly because the intrinsics of g++ 12 do not tell it what memory they
// touch, so it may drop or delay the stores that fill a tile or a configuration.
#include "cpu/isa/amx.hpp"

namespace halftile::detail::cpu {
namespace {

struct Instructions {
  static void load_config(const TileConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
  static void store_config(TileConfig& config) { asm volatile("sttilecfg %0" : "=m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }

  template <int kTile>
  static void load(const void* from, std::int64_t stride_bytes) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride_bytes), "i"(kTile) : "memory");
  }

  /// As `load`, for data that will not be read again soon.
  template <int kTile>
  static void stream(const void* from, std::int64_t stride_bytes) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride_bytes), "i"(kTile) : "memory");
  }

  template <int kTile>
  static void store(void* to, std::int64_t stride_bytes) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride_bytes), "i"(kTile) : "memory");
  }

  // sums += left · right. This syntax lists the operands backwards.
  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_signed_unsigned() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

}  // namespace

AmxMethods amx_methods() { return amx_methods_for<Amx<Instructions>>(); }

}  // namespace halftile::detail::cpu
