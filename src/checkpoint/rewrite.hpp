// Writes a checkpoint again with changed tensors: a file as a file, and a folder as a folder with the same shards.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "checkpoint/destination.hpp"
#include "checkpoint/reader.hpp"

namespace halftile::checkpoint {

/// Closes each file and folder of the output to those who cannot read what it was made from.
void inherit_access(const Reader& input, const Contents& contents, const std::filesystem::path& root,
                    bool fills_folder);

/// `tensors[i]` is what `input.tensors()[i]` becomes, and `produce(i)` makes it. None may be quantised, as the
/// config is written without its quantisation. `dtype` goes into the config.
OldFiles rewrite(const Reader& input, const Destination& output, std::span<const TensorInfo> tensors,
                 std::optional<DType> dtype, const std::function<Tensor(std::size_t)>& produce);

}  // namespace halftile::checkpoint
