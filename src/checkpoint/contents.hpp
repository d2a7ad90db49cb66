// The files that a rewritten model folder consists of.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/copies.hpp"
#include "checkpoint/folder.hpp"
#include "checkpoint/reader.hpp"

namespace halftile::checkpoint {

/// All paths are relative to the folder. For an input that is one file, all are empty.
struct Contents {
  Contents(const Reader& input, bool packed);

  /// Every file of the output. The weights come last, since without them no loader opens the folder.
  [[nodiscard]] std::vector<fs::path> files() const;

  WeightNames names;
  /// What each of the input's shards becomes. Empty for one that holds only bitmasks, shapes or masks.
  std::vector<fs::path> shards;
  /// Empty unless the input is sharded.
  fs::path index;
  bool has_config;
  std::vector<fs::path> copied;
  /// Other copies of the weights, which would no longer match, and the records of Git and download tools.
  std::vector<fs::path> left_out;
};

/// Finds, in `folder`, the copies of a model with the input's tensors.
CopyFinder copies_of(const Reader& input, const fs::path& folder);

}  // namespace halftile::checkpoint
