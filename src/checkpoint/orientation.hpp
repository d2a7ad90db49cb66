// Which way round a packed Conv1D weight lies, when no metadata says so.
#pragma once

#include <span>

#include <halftile/checkpoint.hpp>

#include "checkpoint/file.hpp"
#include "checkpoint/models.hpp"

namespace halftile::checkpoint {

/// Sets `transposed` on the unmarked sparse tensors that `model` holds as in x out, and refuses one whose orientation
/// cannot be told. `tensors` is sorted by name. `own_header` says that halftile's writer made the file, not another
/// tool.
void orient_unmarked(std::span<TensorInfo> tensors, const Model& model, bool own_header, const fs::path& source);

}  // namespace halftile::checkpoint
