// The built-ins of a cube core, on the emulator. chip.hpp has the layouts of its buffers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "ascend/emulator/scalar_builtins.hpp"

namespace halftile::ascend {

// NOLINTBEGIN(readability-identifier-naming)
enum QuantMode_t : int { NoQuant, F322F16, F322BF16 = 16 };
enum addr_cal_mode_t : int { inc };
// NOLINTEND(readability-identifier-naming)

namespace emulated {

inline constexpr int kFractalSize = kFractal * kFractal;

inline std::int64_t fractals(std::int64_t length) { return (length + kFractal - 1) / kFractal; }

/// Where L0A holds (row, col) of a matrix with this many columns.
inline std::int64_t l0a_index(std::int64_t row, std::int64_t col, std::int64_t cols) {
  return (row / kFractal * fractals(cols) + col / kFractal) * kFractalSize + row % kFractal * kFractal + col % kFractal;
}

inline std::int64_t l0b_index(std::int64_t row, std::int64_t col, std::int64_t cols) {
  return (row / kFractal * fractals(cols) + col / kFractal) * kFractalSize + col % kFractal * kFractal + row % kFractal;
}

/// The image-to-column load into L0A or L0B.
template <Space kTo>
struct LoadImage {
  void operator()(half* to, const half* from, int cols, int rows, int first_col, int first_row, int stride_w,
                  int stride_h, int filter_w, int filter_h, int dilation_w, int dilation_h, bool is_wide_filter,
                  bool is_tall_filter, bool transpose, bool second_fmatrix, int channels,
                  Site site = Site::caller()) const {
    const std::uint64_t fmatrix = recording().registers.fmatrix[second_fmatrix ? 1 : 0];
    const int height = (fmatrix & 0xFFFF) * (fmatrix >> 16 & 0xFFFF);
    const bool is_plain = stride_w * stride_h * filter_w * filter_h * dilation_w * dilation_h == 1 && !is_wide_filter &&
                          !is_tall_filter && first_col == 0 && first_row == 0 && fmatrix >> 32 == 0;
    check_set(site, height != 0, second_fmatrix ? "set_fmatrix_b" : "set_fmatrix");
    check_set(site, !recording().registers.l1_wraps, "set_l1_3d_size(0)");
    check_modelled(site, is_plain, "an offset, a padding or a filter other than 1 x 1");
    check_modelled(site, rows % kFractal == 0 && cols % kFractal == 0, "a part of a fractal");
    check_range(site, "the rows", rows, 1, height);
    check_range(site, "the columns", cols, 1, channels);
    issue(PIPE_MTE1, site, [=](Memory& memory) {
      half* out = memory.write(kTo, to, 0, rows * cols);
      for (int col = 0; col < cols; col += kFractal) {
        const half* in = memory.read(Space::l1, from, col * height, rows * kFractal);
        for (int row = 0; row < rows; ++row) {
          for (int j = col; j < col + kFractal; ++j) {
            const std::int64_t in_l0a = transpose ? l0a_index(j, row, rows) : l0a_index(row, j, cols);
            out[kTo == Space::l0a ? in_l0a : l0b_index(row, j, cols)] = *in++;
          }
        }
      }
    });
  }
};

}  // namespace emulated

/// Cuts rows into blocks, and pads the last with zeros. L1's strides count blocks.
template <class T>
void copy_gm_to_cbuf_multi_nd2nz_b16(T* to, const T* from, int /*sid*/, int matrices, int rows, int cols,
                                     int /*from_matrix_stride*/, std::int64_t from_row_stride, int to_col_stride,
                                     int to_row_stride, int /*to_matrix_stride*/, Site site = Site::caller()) {
  using namespace emulated;
  check_modelled(site, matrices == 1 && to_row_stride == 1, "several matrices, or gaps between rows");
  check_range(site, "the rows", rows, 1, 16384);
  check_range(site, "the columns", cols, 1, UINT16_MAX);
  check_range(site, "the row stride", from_row_stride, 1, UINT16_MAX);
  check_range(site, "the height", to_col_stride, 1, 16384);
  issue(PIPE_MTE2, site, [=](Memory& memory) {
    std::vector<const T*> in(rows);
    for (int row = 0; row < rows; ++row) in[row] = memory.read(Space::global, from, row * from_row_stride, cols);
    for (int col = 0; col < cols; col += kFractal) {
      T* out = memory.write(Space::l1, to, col * to_col_stride, rows * kFractal);
      std::fill_n(out, rows * kFractal, T{});
      for (int row = 0; row < rows; ++row)
        std::copy_n(in[row] + col, std::min(kFractal, cols - col), out + row * kFractal);
    }
  });
}

inline constexpr emulated::LoadImage<emulated::Space::l0a> img2colv2_cbuf_to_ca;
inline constexpr emulated::LoadImage<emulated::Space::l0b> img2colv2_cbuf_to_cb;

/// Moves whole fractals.
template <class T>
void load_cbuf_to_cb(T* to, const T* from, int first, int repeats, int from_stride, int to_gap, int /*sid*/,
                     bool transpose, addr_cal_mode_t mode, Site site = Site::caller()) {
  using namespace emulated;
  check_modelled(site, !transpose && mode == inc, "a transposing or descending load of fractals");
  check_range(site, "the repeats", repeats, 1, UINT8_MAX);
  issue(PIPE_MTE1, site, [=](Memory& memory) {
    for (int i = 0; i < repeats; ++i) {
      std::copy_n(memory.read(Space::l1, from, (first + i * from_stride) * kFractalSize, kFractalSize), kFractalSize,
                  memory.write(Space::l0b, to, i * (to_gap + 1) * kFractalSize, kFractalSize));
    }
  });
}

/// C = A·B or C += A·B, on whole fractals of M and N. It adds in f32, in the order of K.
template <class T>
void mad(float* c, const T* a, const T* b, int m, int k, int n, int unit_flag, bool align_k, bool from_bias_table,
         bool from_zero, Site site = Site::caller()) {
  using namespace emulated;
  check_modelled(site, m != 1, "m = 1, at which A has another layout");
  check_modelled(site, unit_flag == 0 && !align_k && !from_bias_table, "a unit flag, an aligned K or the bias table");
  for (const int side : {m, k, n}) check_range(site, "the side", side, 1, 4095);
  issue(PIPE_M, site, [=](Memory& memory) {
    const std::int64_t rows = fractals(m) * kFractal;
    const std::int64_t cols = fractals(n) * kFractal;
    const T* left = memory.read(Space::l0a, a, 0, rows * fractals(k) * kFractal);
    const T* right = memory.read(Space::l0b, b, 0, cols * fractals(k) * kFractal);
    float* out = memory.write(Space::l0c, c, 0, rows * cols);
    if (from_zero) std::fill_n(out, rows * cols, 0.0F);
    std::vector<float> wide_a(rows * k);
    for (int row = 0; row < rows; ++row) {
      for (int p = 0; p < k; ++p) wide_a[row * k + p] = kernel::to_float(left[l0a_index(row, p, k)]);
    }
    std::vector<float> wide_b(k * kFractal);
    for (int col = 0; col < cols; col += kFractal) {
      for (int i = 0; i < k * kFractal; ++i) {
        wide_b[i] = kernel::to_float(right[l0b_index(i / kFractal, col + i % kFractal, n)]);
      }
      for (int row = 0; row < rows; ++row, out += kFractal) {
        // One row of a fractal, as a vector of the compiler's: this loop is where the emulator spends its time.
        // It is copied in and out, as the arrays do not have a vector's alignment.
        using Row = float __attribute__((vector_size(kFractal * sizeof(float))));
        Row sum;
        std::memcpy(&sum, out, sizeof sum);
        for (int p = 0; p < k; ++p) {
          Row factors;
          std::memcpy(&factors, &wide_b[p * kFractal], sizeof factors);
          sum += wide_a[row * k + p] * factors;
        }
        std::memcpy(out, &sum, sizeof sum);
      }
    }
  });
  if (m / kFractal * (n / kFractal) >= kSelfOrderingFractals) pipe_barrier(PIPE_M, site);
}

/// Writes L0C row by row. `from_height` counts L0C's rows.
template <class T>
void copy_matrix_cc_to_gm(T* to, const float* from, int /*sid*/, int cols, int rows, std::int64_t to_stride,
                          int from_height, int unit_flag, QuantMode_t mode, int relu, bool split_channels,
                          bool to_row_major, Site site = Site::caller()) {
  using namespace emulated;
  constexpr QuantMode_t kMode = std::is_same_v<T, float> ? NoQuant : std::is_same_v<T, half> ? F322F16 : F322BF16;
  check_modelled(site, unit_flag == 0 && mode == kMode && relu == 0, "a unit flag, quantisation or an activation");
  check_modelled(site, to_row_major && !split_channels, "a layout other than row-major");
  check_set(site, recording().registers.stores_one_matrix, "set_nd_para(1)");
  check_set(site, !recording().registers.stores_are_atomic, "set_atomic_none");
  check_range(site, "the columns", cols, 1, 4095);
  check_range(site, "the rows", rows, 1, 8192);
  check_range(site, "the row stride", to_stride, 1, UINT32_MAX);
  issue(PIPE_FIX, site, [=, keeps = ctrl_bit(kKeepInfAndNanBit)](Memory& memory) {
    const float* in = memory.read(Space::l0c, from, 0, ((fractals(cols) - 1) * from_height + rows) * kFractal);
    for (int row = 0; row < rows; ++row) {
      T* out = memory.write(Space::global, to, row * to_stride, cols);
      for (int col = 0; col < cols; ++col) {
        out[col] = rounded<T>(in[(col / kFractal * from_height + row) * kFractal + col % kFractal], keeps);
      }
    }
  });
}

}  // namespace halftile::ascend
