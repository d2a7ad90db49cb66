#include "measure/quantized.hpp"

#include <algorithm>
#include <cmath>

#include "core/problem.hpp"
#include "measure/float_format.hpp"
#include "measure/random.hpp"
#include "measure/timing.hpp"

namespace halftile::measure {

QuantizedFormat usual_format(DType codes, DType floats, bool sparse) {
  if (codes == DType::int4) return {codes, Granularity::group(128), floats, false, sparse};
  return {codes, Granularity::row(), DType::f32, false, sparse};
}

Quantized random_quantized(const QuantizedFormat& format, std::int64_t rows, std::int64_t cols, std::uint64_t seed,
                           float deviation) {
  const Matrix values = (format.sparse ? random_sparse : random_normal)(DType::bf16, rows, cols, seed, deviation);
  return quantize(values.view(), format);
}

Matrix dequantized(const QuantizedView& quantized) {
  Matrix values(DType::f32, quantized.codes.rows, quantized.codes.cols, quantized.codes.device);
  dequantize(quantized, values.view());
  synchronize(quantized.codes.device);
  return values;
}

double product_error(DType tokens, std::int64_t k, Device device, bool fast_accumulation) {
  // The reference's factors are rounded to f32, and so is a sum after each of its two scales.
  constexpr double kOfScales = 4 * unit_roundoff(DType::f32);
  if (!detail::is_code(tokens)) return kOfScales + 2 * unit_roundoff(tokens);
  if (tokens == DType::int8 || !is_gpu(device)) return kOfScales;
  // Tensor cores lose half a step of 2^-13 of a running sum, which grows as the root of its number of terms.
  const std::int64_t terms = std::max<std::int64_t>(fast_accumulation ? k : 0, detail::kFp8Block);
  return kOfScales + 0x1p-14 * std::sqrt(static_cast<double>(terms));
}

}  // namespace halftile::measure
