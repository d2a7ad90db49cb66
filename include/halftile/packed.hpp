// Math on bytes packed in words: the functions of <halftile/kernel/arch/packed.hpp> on arrays, and two operations built
// on them. None needs a workspace. On a GPU, calls are asynchronous on the context's stream and can be captured in a
// graph.
#pragma once

#include <optional>
#include <variant>

#include <halftile/array.hpp>
#include <halftile/export.hpp>
#include <halftile/matrix.hpp>

namespace halftile {

/// Element by element, on arrays of one shape. They are u32 unless a comment says otherwise, and `acc` has the type of
/// `out`. An absent array is all zeros. `out` may be exactly an input; any other overlap is refused.
namespace packed {

using Accumulator = std::optional<ConstArrayView>;

/// acc + Σ |aᵢ - bᵢ|
HALFTILE_API void sad_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                         const Context& context = {});

/// acc + (Σ |aᵢ - bᵢ| << 16)
HALFTILE_API void sad_hi_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc,
                            const ArrayView& out, const Context& context = {});

/// As `sad_u8`, without the bytes that are 0 in `b`.
HALFTILE_API void msad_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc,
                          const ArrayView& out, const Context& context = {});

/// Adds the SAD of the window's bytes j to j + 3 with `b` to 16-bit field j. `window` and `out` are u64.
HALFTILE_API void qsad_pk_u16_u8(const ConstArrayView& window, const ConstArrayView& b, const Accumulator& acc,
                                 const ArrayView& out, const Context& context = {});

/// As `qsad_pk_u16_u8`, without the bytes that are 0 in `b`.
HALFTILE_API void mqsad_pk_u16_u8(const ConstArrayView& window, const ConstArrayView& b, const Accumulator& acc,
                                  const ArrayView& out, const Context& context = {});

/// acc + Σ aᵢ·bᵢ, which wraps, or saturates with `clamp`.
HALFTILE_API void udot4(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                        bool clamp = false, const Context& context = {});

/// As `udot4`, on signed bytes. `out` is i32.
HALFTILE_API void sdot4(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                        bool clamp = false, const Context& context = {});

/// acc + a₀b₀ + a₁b₁, for two f16 in each word. `out` is f32.
HALFTILE_API void fdot2(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                        const Context& context = {});

/// `word` with one byte replaced by `x`, which is f32: rounded to the nearest even and clamped, and 0 for NaN. `byte`
/// is 0 to 3, or an array of which the lowest two bits count.
HALFTILE_API void cvt_pk_u8_f32(const ConstArrayView& x, const std::variant<int, ConstArrayView>& byte,
                                const std::optional<ConstArrayView>& word, const ArrayView& out,
                                const Context& context = {});

}  // namespace packed

/// ONNX's QuantizeLinear: x / scale in f32, rounded to the nearest even, plus `zero_point`, clamped to 0..255; 0 for
/// NaN. `x` is f32, f16 or bf16, and `out` is u8.
HALFTILE_API void quantize_u8(const ConstArrayView& x, const ArrayView& out, float scale = 1, int zero_point = 0,
                              const Context& context = {});

struct BlockSearch {
  int block = 16;  ///< 8 or 16
  int radius = 16;
  /// Leaves out the pixels that are 0 in the current image.
  bool masked = false;
};

/// For each block of `current`, finds the offset within the radius at which `reference` has the lowest SAD: on a tie
/// the zero offset, else the first in raster order. The images are u8 and of one shape. With rows x cols blocks, the
/// clipped ones at the edges included, `offsets` is rows x cols x 2 as (dy, dx) and `costs` is rows x cols; both are
/// i32.
HALFTILE_API void match_blocks(ConstMatrixView current, ConstMatrixView reference, const ArrayView& offsets,
                               const ArrayView& costs, const BlockSearch& search = {}, const Context& context = {});

}  // namespace halftile
