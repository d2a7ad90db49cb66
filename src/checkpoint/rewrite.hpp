// Writes a checkpoint again with changed tensors: a file as a file, and a folder as a folder with the same shards.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/reader.hpp"

namespace halftile::checkpoint {

struct Destination {
  fs::path path;
  bool overwrite = false;
  /// Called between the steps of writing. If it throws, nothing is written.
  std::function<void()> check_wanted = [] {};
};

/// What else a model folder holds, relative to it.
struct OtherFiles {
  std::vector<fs::path> copied;
  /// The same weights in other formats, which would no longer match, and the records of Git and download tools.
  std::vector<fs::path> left_out;
};

OtherFiles other_files(const Reader& input);

/// Throws if the output may not be written, or would touch the input.
void check_destination(const Reader& input, const Destination& output);

/// `tensors[i]` is what `input.tensors()[i]` becomes, and `produce(i)` makes it. `dtype` goes into the config.
void rewrite(const Reader& input, const Destination& output, std::span<const TensorInfo> tensors,
             std::optional<DType> dtype, const std::function<Tensor(std::size_t)>& produce);

}  // namespace halftile::checkpoint
