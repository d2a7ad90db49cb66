#include "checkpoint/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "checkpoint/reader.hpp"

namespace halftile::checkpoint {
namespace {

bool holds_weights(const fs::path& folder) {
  return std::any_of(fs::directory_iterator(folder), fs::directory_iterator(),
                     [](const fs::directory_entry& entry) { return entry.path().extension() == ".safetensors"; });
}

/// Beside packed weights, a dense tensor such as "grid.shape" or "p.weight_scale" is taken for a part of one.
void check_readable(const fs::path& written, const fs::path& output) {
  try {
    const Reader reader(written);
  } catch (const Error& error) {
    fail(error.kind(), "the output ", output.string(), " is not written, as it could not be read back: ", error.what());
  }
}

}  // namespace

fs::path resolve_output(const fs::path& target) {
  if (target.empty()) fail(Error::Kind::value, "the output's name is empty");
  if (fs::is_directory(target)) return fs::canonical(target);
  const fs::path named = fs::absolute(target.has_filename() ? target : target.parent_path());
  return fs::weakly_canonical(named.parent_path()) / named.filename();
}

void Staging::check(const fs::path& target, Kind kind, bool overwrite) {
  const auto in_the_way = [&](const char* why) { fail(Error::Kind::io, "the output ", target.string(), " ", why); };
  const fs::path resolved = resolve_output(target);
  if (kind == Kind::file && (fs::is_directory(resolved) || !target.has_filename())) {
    in_the_way("is a folder; name a file");
  }
  if (!fs::is_directory(resolved.parent_path())) in_the_way("lies in a folder that does not exist");
  if (!fs::exists(fs::symlink_status(resolved))) return;
  if (kind == Kind::file && !fs::is_regular_file(resolved)) in_the_way("is not a regular file");
  if (kind == Kind::folder) {
    if (!fs::is_directory(resolved)) in_the_way("is a file; name a folder");
    if (fs::is_empty(resolved)) return;
    if (!holds_weights(resolved)) in_the_way("exists and is not a model folder, so it is never replaced");
  }
  if (!overwrite) in_the_way("exists; choose another name, or ask to overwrite it (--force on the command line)");
}

Staging::Staging(const fs::path& target, Kind kind, bool overwrite)
    : given_name_(target), target_(resolve_output(target)), kind_(kind), overwrite_(overwrite) {
  check(target, kind, overwrite);
  std::string name = target_.parent_path() / ".halftile-partial-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("create", target);
  scratch_ = name;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

void Staging::commit(const std::function<void()>& last_chance) {
  check_readable(path(), given_name_);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(scratch_)) File::sync(entry.path());
  last_chance();
  check(target_, kind_, overwrite_);  // Something may have taken the name meanwhile.
  if (kind_ == Kind::folder && fs::exists(target_)) {
    // A rename cannot replace a folder that has content, so the old one steps aside, and returns on a failure.
    const fs::path old = path() += ".old";
    fs::rename(target_, old);
    try {
      fs::rename(path(), target_);
    } catch (const fs::filesystem_error&) {
      // If it cannot return either, the scratch folder stays, and the error names it.
      const fs::path scratch = std::exchange(scratch_, {});
      fs::rename(old, target_);
      scratch_ = scratch;
      throw;
    }
  } else {
    fs::rename(path(), target_);
  }
  File::sync(target_.parent_path());
}

}  // namespace halftile::checkpoint
