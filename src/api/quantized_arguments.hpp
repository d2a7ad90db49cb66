// Checks on quantised arguments.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <halftile/quantized.hpp>

#include "api/arguments.hpp"
#include "core/quantizer.hpp"

namespace halftile::detail {

/// "by row", "in groups of 128" and so on.
std::string describe(Granularity granularity);

QuantizedFormat format_of(const QuantizedView& quantized);

/// Types that go together, and a granularity that is not negative.
void check_format(const QuantizedFormat& format);

/// The codes, the scales and the zero points, once they have passed their checks. Absent zero points are empty.
std::array<Argument, 3> check_quantized(const QuantizedView& quantized, Device device);

/// The same, where each part is also an output of its own.
std::array<Argument, 3> check_quantized_output(const MutableQuantizedView& quantized, Device device);

/// The packed bytes of a quantised weight, once it has passed its checks.
Argument check_prepacked(const char* name, const QuantizedMatrixView& weight, Device device);

/// A float matrix that is to receive dequantised values.
Argument check_dequantized(const MatrixView& out, std::int64_t rows, std::int64_t cols, Device device);

/// Where a fault first is, as "row 2, column 5" or "row 2, columns 4 to 7". Synchronises.
std::optional<std::string> find_fault(Search::Fault fault, const QuantizedView& in, const Context& context);

/// Refuses int4 zero points outside their range. Synchronises.
void check_zero_points(const QuantizedView& quantized, const Context& context);

}  // namespace halftile::detail
