// A model of AMX's tile registers and instructions in plain C++, after Intel's Software Developer's Manual.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/isa/tile_config.hpp"
#include "cpu/matmul/method.hpp"

namespace halftile::test {

/// The kernel set that runs on the model, where the CPU has AVX-512. `kernels` does not list it.
inline constexpr const char* kAmxModel = "amxmodel";

/// Only for a CPU with AVX-512.
detail::cpu::AmxMethods modelled_amx_methods();

/// Whatever makes the hardware fault throws `std::logic_error`.
class TileModel {
 public:
  using Config = detail::cpu::TileConfig;

  /// Each thread has its own tiles.
  static TileModel& of_this_thread();

  void ldtilecfg(const Config& config);
  [[nodiscard]] Config sttilecfg() const;
  void tilerelease();
  void tilezero(int tile);
  void tileloadd(int tile, const void* from, std::int64_t stride_bytes);
  void tilestored(int tile, void* to, std::int64_t stride_bytes);
  void tdpbf16ps(int sums, int left, int right);
  void tdpbsud(int sums, int left, int right);

  /// How many products of tiles this has done.
  [[nodiscard]] std::int64_t products() const;

 private:
  static constexpr int kTiles = 8;
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = 64;

  using Row = std::array<std::byte, kRowBytes>;
  using Tile = std::array<Row, kRows>;

  void check_tile(int tile) const;
  void check_move(int tile) const;
  void start_product(int sums, int left, int right);
  /// What lies outside a tile's shape is always zero.
  void write_row(int tile, int row, const void* from);

  Config config_{};
  std::array<Tile, kTiles> tiles_{};
  std::int64_t products_ = 0;
};

}  // namespace halftile::test
