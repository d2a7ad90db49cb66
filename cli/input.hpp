// How every command opens a checkpoint.
#pragma once

#include <string>

#include "checkpoint/reader.hpp"
#include "command.hpp"

namespace halftile::cli {

/// With its masks applied. Refuses codes that no config describes.
checkpoint::Reader open_model(const std::string& path);

/// For a command whose result would be that of the base model, not of the model that the folder stands for.
void refuse_adapter(const checkpoint::Reader& input);

void report_masks(const checkpoint::Reader& input, Report& report);

}  // namespace halftile::cli
