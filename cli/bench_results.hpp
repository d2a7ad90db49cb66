// What `bench` times, and what it finds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "command.hpp"
#include "measure/reference.hpp"
#include "measure/timing.hpp"

namespace halftile::cli {

/// A way to store and run a layer.
struct LayerFormat {
  std::string_view name;
  bool sparse = false;
  std::optional<DType> codes{};
  /// Whether each call first quantises its tokens to the same type.
  bool quantized_tokens = false;
};

/// The others are compared with the first.
inline constexpr std::array<LayerFormat, 12> kLayerFormats{{{"dense"},
                                                            {"2:4", true},
                                                            {"int8", false, DType::int8},
                                                            {"int8-2:4", true, DType::int8},
                                                            {"fp8", false, DType::fp8},
                                                            {"fp8-2:4", true, DType::fp8},
                                                            {"int4", false, DType::int4},
                                                            {"int4-2:4", true, DType::int4},
                                                            {"int8xint8", false, DType::int8, true},
                                                            {"int8xint8-2:4", true, DType::int8, true},
                                                            {"fp8xfp8", false, DType::fp8, true},
                                                            {"fp8xfp8-2:4", true, DType::fp8, true}}};

/// The model's layers of one shape and type. One of them is timed.
struct LayerGroup {
  std::int64_t out = 0;
  std::int64_t in = 0;
  DType dtype = DType::f32;
  std::size_t count = 0;
  const TensorInfo* example = nullptr;
  bool transposed = false;
  bool needs_pruning = true;
};

struct FormatResult {
  std::size_t bytes = 0;
  std::string kernel{};
  measure::Verdict verdict{};
  /// NaN if the weight cannot take the format.
  measure::Timing timing{};
};

/// One layer at one count of tokens, with a result for each format that was timed.
struct LayerResults {
  LayerGroup group;
  std::int64_t tokens;
  std::vector<FormatResult> results;
};

/// Adds the tables and their JSON. Each group has a row for each count of tokens, and the first format is the dense
/// one.
void report_timings(std::span<const LayerFormat> formats, std::span<const std::int64_t> tokens,
                    std::span<const LayerResults> rows, Report& report);

}  // namespace halftile::cli
