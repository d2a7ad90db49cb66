// How a tensor becomes entries of a file: a dense one is one entry, and the sparse P.weight is P.compressed, P.bitmask
// and P.shape. For a quantised one, see quantized_writer.hpp.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// Indices into the result of `parts_of`.
enum Part : std::uint8_t { kData, kBitmask, kShape };

constexpr std::string_view kPartSuffixes[] = {".compressed", ".bitmask", ".shape"};

/// Metadata keys, followed by P, for what the form itself cannot say.
constexpr std::string_view kOwnMetadata = "halftile.";
constexpr std::string_view kTransposedKey = "halftile.transposed.";
constexpr std::string_view kUnsuffixedKey = "halftile.unsuffixed.";  // The tensor's name is P, not P.weight.
/// A file that has no folder around it holds its quantization_config under this metadata key.
constexpr const char* kQuantizationKey = "halftile.quantization_config";

/// P of "P.weight". Any other name is its own module.
std::string_view module_of(std::string_view name);

/// Without offsets. Throws if the tensor cannot be stored.
std::vector<Entry> parts_of(const TensorInfo& tensor);

/// The size of all its parts.
std::uint64_t stored_bytes(const TensorInfo& tensor);

}  // namespace halftile::checkpoint
