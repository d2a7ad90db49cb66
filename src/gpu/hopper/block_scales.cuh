// The scales of an fp8 product that change along K. For each block of 128, a consumer puts each token's scale, times
// that of its own rows, in its table. They are loaded from global memory a block ahead.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"

namespace halftile::gpu::hopper {

/// In the place of `BlockScales::Cursor`.
struct NoBlockScales {
  static HALFTILE_DEVICE void next_block(bool /*ends_step*/) {}
  static HALFTILE_DEVICE float2 own_pair(int /*col*/) { return {1, 1}; }
};

class BlockScales {
  /// Scales of any float type, in lines along K.
  struct Lines {
    Lines() = default;
    explicit Lines(const ConstMatrixView& view)
        : data(static_cast<const std::byte*>(view.data)),
          line_bytes(view.row_stride * size_of(view.dtype)),
          block_bytes(view.col_stride * size_of(view.dtype)),
          last_line(static_cast<int>(view.rows - 1)),
          dtype(view.dtype) {}

    /// What lies outside takes the last.
    [[nodiscard]] HALFTILE_DEVICE const std::byte* line(int index) const {
      return data + min(index, last_line) * line_bytes;
    }

    /// Converting the bits here would wait for them.
    [[nodiscard]] HALFTILE_DEVICE std::uint32_t load(const std::byte* line, int block) const {
      return load_word_or_half(line + block * block_bytes, dtype == DType::f32);
    }

    [[nodiscard]] HALFTILE_DEVICE float decode(std::uint32_t bits) const {
      const float wide = __uint_as_float(dtype == DType::f32 ? bits : bits << 16);
      return dtype == DType::f16 ? kernel::unpack_pair<kernel::Half>(bits, 0) : wide;
    }

    const std::byte* data = nullptr;
    std::int64_t line_bytes = 0;
    std::int64_t block_bytes = 0;
    int last_line = 0;
    DType dtype{};
  };

 public:
  explicit BlockScales(const Problem& problem) {
    if (!has_block_scales(problem.formats())) return;
    const QuantizedPacking packing(problem.weight());
    const std::int64_t blocks = ceil_div(problem.k(), detail::kFp8Block);
    const std::int64_t record = packing.record.bytes() / packing.record.scale_bytes();
    // The records hold 1 where the rows have scales of their own.
    bands_ = Lines({static_cast<const std::byte*>(problem.a.data) + packing.records, packing.record.scale_dtype,
                    packing.bands, blocks, packing.groups * record, packing.groups > 1 ? record : 0});
    tokens_ = Lines(problem.quantization.b_scales.transposed());
    if (problem.quantization.b_scales.rows == 1) tokens_.block_bytes = 0;
    last_block_ = static_cast<int>(blocks - 1);
  }

  [[nodiscard]] HALFTILE_DEVICE bool exist() const { return bands_.data != nullptr; }

  /// A consumer's rows all lie in one block of scales.
  template <int kOwnTokens>
  struct Cursor {
    const BlockScales& scales;
    TokenTable table;
    int cols;
    int block;  ///< That has been loaded.
    int skipped_blocks;
    const std::byte* band;
    const std::byte* tokens[kOwnTokens];
    std::uint32_t band_bits;
    std::uint32_t token_bits[kOwnTokens];
    int buffer;  ///< The offset of the half of the table that is in use. They take turns, so one barrier guards both.

    HALFTILE_DEVICE void load() {
      const int inside = min(block, scales.last_block_);
      band_bits = scales.bands_.load(band, inside);
      HALFTILE_UNROLL
      for (int i = 0; i < kOwnTokens; ++i) token_bits[i] = scales.tokens_.load(tokens[i], inside);
    }

    /// The whole warpgroup calls this before it uses a block's scales.
    HALFTILE_DEVICE void next_block(bool ends_step) {
      buffer = 2 * table.offset + 4 * cols - buffer;
      const float of_band = scales.bands_.decode(band_bits);
      HALFTILE_UNROLL
      for (int i = 0; i < kOwnTokens; ++i) {
        const int col = min(warpgroup_thread() + i * kWarpgroupThreads, cols - 1);
        kernel::store_shared(buffer + 4 * col, of_band * scales.tokens_.decode(token_bits[i]));
      }
      block += 1 + (ends_step ? skipped_blocks : 0);
      load();
      table.barrier();
    }

    /// For a thread's two accumulators in the 8 columns from `col`.
    [[nodiscard]] HALFTILE_DEVICE float2 own_pair(int col) const {
      return kernel::load_shared<float2>(buffer + 4 * (accumulator_col() + col));
    }
  };

  template <int kMaxCols, int kKBlocks>
  [[nodiscard]] HALFTILE_DEVICE auto start(const ConsumerWork& work) const {
    constexpr int kOwnTokens = ceil_div(kMaxCols, kWarpgroupThreads);
    Cursor<kOwnTokens> cursor{*this,
                              work.tokens,
                              work.cols,
                              work.first_step * kKBlocks,
                              (work.every - 1) * kKBlocks,
                              bands_.line(work.corner.row / kBlockRows) + work.bands.offsets[0]};
    HALFTILE_UNROLL
    for (int i = 0; i < kOwnTokens; ++i) {
      cursor.tokens[i] = tokens_.line(work.corner.col + min(warpgroup_thread() + i * kWarpgroupThreads, work.cols - 1));
    }
    cursor.buffer = work.tokens.offset;
    cursor.load();
    return cursor;
  }

 private:
  Lines bands_;
  Lines tokens_;
  int last_block_ = 0;
};

}  // namespace halftile::gpu::hopper
