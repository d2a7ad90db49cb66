// Whether an output may be written, and what that does to the files that are there.
#pragma once

#include <functional>
#include <vector>

#include "checkpoint/contents.hpp"

namespace halftile::checkpoint {

struct Destination {
  fs::path path;
  bool overwrite = false;
  /// Called between the steps of writing. If it throws, nothing is written.
  std::function<void()> check_wanted = [] {};
};

/// What becomes of an existing output folder's files, relative to it.
struct OldFiles {
  /// The output has files of these names.
  std::vector<fs::path> replaced;
  /// The old weights and their copies, which a loader could take for the new ones.
  std::vector<fs::path> removed;
  /// The other names at the top of the folder.
  std::vector<fs::path> kept;
  /// The replaced and the removed, in an order at no point of which the rest loads as another model.
  std::vector<fs::path> leaving;
};

/// Throws if the output may not be written, would touch the input, or would load as a wrong model.
OldFiles check_destination(const Reader& input, const Contents& contents, const Destination& output);

/// For a file with packed weights: under transformers' name, it would make its folder load with random ones.
void refuse_standard_name(const Destination& output);

}  // namespace halftile::checkpoint
