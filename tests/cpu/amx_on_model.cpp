// The library's AMX kernels, with the model in place of the instructions of src/cpu/isa/amx.cpp.
#include "cpu/isa/amx.hpp"
#include "cpu/tile_model.hpp"

namespace halftile::test {
namespace {

struct ModelledInstructions {
  static void load_config(const TileModel::Config& config) { TileModel::of_this_thread().ldtilecfg(config); }
  static void store_config(TileModel::Config& config) { config = TileModel::of_this_thread().sttilecfg(); }
  static void release() { TileModel::of_this_thread().tilerelease(); }

  template <int kTile>
  static void zero() {
    TileModel::of_this_thread().tilezero(kTile);
  }

  template <int kTile>
  static void load(const void* from, std::int64_t stride_bytes) {
    TileModel::of_this_thread().tileloadd(kTile, from, stride_bytes);
  }

  template <int kTile>
  static void stream(const void* from, std::int64_t stride_bytes) {
    load<kTile>(from, stride_bytes);
  }

  template <int kTile>
  static void store(void* to, std::int64_t stride_bytes) {
    TileModel::of_this_thread().tilestored(kTile, to, stride_bytes);
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    TileModel::of_this_thread().tdpbf16ps(kSums, kLeft, kRight);
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_signed_unsigned() {
    TileModel::of_this_thread().tdpbsud(kSums, kLeft, kRight);
  }
};

}  // namespace

detail::cpu::AmxMethods modelled_amx_methods() {
  return detail::cpu::amx_methods_for<detail::cpu::Amx<ModelledInstructions>>();
}

}  // namespace halftile::test
