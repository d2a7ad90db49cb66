#include "cpu/tile_model.hpp"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace halftile::test {
namespace {

void require(bool condition, const char* fault) {
  if (!condition) throw std::logic_error(fault);
}

/// Inputs that are subnormal count as zeros, and results that would be become zeros.
float flushed(float value) { return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value; }

/// One fused step. A product of two bf16 is exact in f64, and to round its sum twice changes nothing.
float multiply_add(float a, float b, float sum) { return flushed(static_cast<float>(double{a} * b + sum)); }

/// The tiles round to the nearest even, whatever the thread's mode is.
class NearestEven {
 public:
  NearestEven() { std::fesetround(FE_TONEAREST); }
  NearestEven(const NearestEven&) = delete;
  NearestEven& operator=(const NearestEven&) = delete;
  ~NearestEven() { std::fesetround(before_); }

 private:
  int before_ = std::fegetround();
};

template <class Row>
std::array<float, 32> floats_of_bf16(const Row& row) {
  const auto halves = std::bit_cast<std::array<std::uint16_t, 32>>(row);
  std::array<float, 32> floats{};
  for (int i = 0; i < 32; ++i) floats[i] = flushed(std::bit_cast<float>(std::uint32_t{halves[i]} << 16));
  return floats;
}

}  // namespace

TileModel& TileModel::of_this_thread() {
  thread_local TileModel model;
  return model;
}

void TileModel::ldtilecfg(const Config& config) {
  require(config.palette <= 1, "no such palette");
  if (config.palette == 0) return tilerelease();
  require(std::ranges::count(config.reserved, 0) == std::ssize(config.reserved), "a reserved byte is set");
  for (int tile = 0; tile < std::ssize(config.rows); ++tile) {
    require(tile < kTiles || config.rows[tile] == 0, "no such tile");
    require(config.rows[tile] <= kRows && config.row_bytes[tile] <= kRowBytes, "a tile is too large");
    require((config.rows[tile] == 0) == (config.row_bytes[tile] == 0), "only one side of a tile is zero");
  }
  config_ = config;
  tiles_ = {};
}

TileModel::Config TileModel::sttilecfg() const { return config_; }

void TileModel::tilerelease() {
  config_ = {};
  tiles_ = {};
}

void TileModel::tilezero(int tile) {
  check_tile(tile);
  tiles_[tile] = {};
  config_.start_row = 0;
}

void TileModel::tileloadd(int tile, const void* from, std::int64_t stride_bytes) {
  check_move(tile);
  for (int row = config_.start_row; row < config_.rows[tile]; ++row)
    write_row(tile, row, static_cast<const std::byte*>(from) + row * stride_bytes);
  config_.start_row = 0;
}

void TileModel::tilestored(int tile, void* to, std::int64_t stride_bytes) {
  check_move(tile);
  for (int row = config_.start_row; row < config_.rows[tile]; ++row)
    std::memcpy(static_cast<std::byte*>(to) + row * stride_bytes, tiles_[tile][row].data(), config_.row_bytes[tile]);
  config_.start_row = 0;
}

// The even and the odd products each have a sum that starts from zero. The two are added, and then join the tile.
void TileModel::tdpbf16ps(int sums, int left, int right) {
  start_product(sums, left, right);
  const NearestEven mode;
  std::array<std::array<float, 32>, kRows> b{};
  for (int k = 0; k < config_.rows[right]; ++k) b[k] = floats_of_bf16(tiles_[right][k]);
  for (int m = 0; m < config_.rows[sums]; ++m) {
    const std::array<float, 32> a = floats_of_bf16(tiles_[left][m]);
    std::array<float, 32> partial{};
    for (std::size_t k = 0; k < config_.rows[right]; ++k) {
      for (std::size_t n = 0; n < 16; ++n) {
        partial[2 * n] = multiply_add(a[2 * k], b[k][2 * n], partial[2 * n]);
        partial[2 * n + 1] = multiply_add(a[2 * k + 1], b[k][2 * n + 1], partial[2 * n + 1]);
      }
    }
    auto row = std::bit_cast<std::array<float, 16>>(tiles_[sums][m]);
    for (std::size_t n = 0; n < 16; ++n)
      row[n] = flushed(flushed(row[n]) + flushed(partial[2 * n] + partial[2 * n + 1]));
    write_row(sums, m, row.data());
  }
}

// The left bytes have a sign and the right ones none. Sums wrap around.
void TileModel::tdpbsud(int sums, int left, int right) {
  start_product(sums, left, right);
  for (int m = 0; m < config_.rows[sums]; ++m) {
    const auto a = std::bit_cast<std::array<std::int8_t, kRowBytes>>(tiles_[left][m]);
    auto row = std::bit_cast<std::array<std::uint32_t, 16>>(tiles_[sums][m]);
    for (int k = 0; k < config_.rows[right]; ++k) {
      const auto b = std::bit_cast<std::array<std::uint8_t, kRowBytes>>(tiles_[right][k]);
      for (int n = 0; n < 16; ++n) {
        for (int i = 0; i < 4; ++i) row[n] += static_cast<std::uint32_t>(a[4 * k + i] * b[4 * n + i]);
      }
    }
    write_row(sums, m, row.data());
  }
}

std::int64_t TileModel::products() const { return products_; }

void TileModel::check_tile(int tile) const {
  require(config_.palette != 0, "the tiles are not configured");
  require(tile >= 0 && tile < kTiles && config_.rows[tile] != 0, "that tile is not configured");
}

void TileModel::check_move(int tile) const {
  check_tile(tile);
  require(config_.row_bytes[tile] % 4 == 0, "a row is not whole words");
  require(config_.start_row < config_.rows[tile], "the start row lies outside the tile");
}

void TileModel::start_product(int sums, int left, int right) {
  require(sums != left && sums != right && left != right, "a product names a tile twice");
  for (const int tile : {sums, left, right}) {
    check_tile(tile);
    require(config_.row_bytes[tile] % 4 == 0, "a row is not whole words");
  }
  require(config_.rows[sums] == config_.rows[left] && config_.row_bytes[sums] == config_.row_bytes[right] &&
              config_.row_bytes[left] / 4 == config_.rows[right],
          "the shapes of a product do not match");
  config_.start_row = 0;
  ++products_;
}

void TileModel::write_row(int tile, int row, const void* from) {
  std::memcpy(tiles_[tile][row].data(), from, config_.row_bytes[tile]);
}

}  // namespace halftile::test
