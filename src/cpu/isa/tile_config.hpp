// The shapes of AMX's tile registers.
#pragma once

#include <cstdint>

namespace halftile::detail::cpu {

/// The operand of ldtilecfg and sttilecfg.
struct alignas(64) TileConfig {
  std::uint8_t palette;  ///< 0 if the tiles are not in use
  std::uint8_t start_row;
  std::uint8_t reserved[14];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

/// All eight, each with 16 rows of 64 bytes.
inline constexpr TileConfig kWholeTiles{1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

}  // namespace halftile::detail::cpu
