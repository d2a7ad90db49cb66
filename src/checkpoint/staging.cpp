#include "checkpoint/staging.hpp"

#include <cstdlib>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "checkpoint/folder.hpp"
#include "checkpoint/reader.hpp"

namespace halftile::checkpoint {
namespace {

/// Moves of files between folders, which can be taken back.
class Moves {
 public:
  /// Moves each name, and waits until that is on the disk, so that a crash cannot put a later call's moves first.
  void run(const fs::path& from, const fs::path& to, std::span<const fs::path> names) {
    std::set<fs::path> changed;
    for (const fs::path& name : names) {
      fs::path parent;
      for (const fs::path& part : name.parent_path()) {
        changed.insert(to / parent);
        parent /= part;
        // The last argument lends its permissions.
        if (fs::create_directory(to / parent, from / parent)) steps_.push_back({{}, to / parent});
      }
      fs::rename(from / name, to / name);
      steps_.push_back({from / name, to / name});
      changed.insert({from / parent, to / parent});
    }
    for (const fs::path& folder : changed) File::sync(folder);
  }

  /// Whether all were taken back. It stops at a failure, as going on would mix old and new files.
  bool undo() {
    for (std::error_code error; !steps_.empty(); steps_.pop_back()) {
      const auto& [from, to] = steps_.back();
      if (from.empty()) {
        fs::remove(to, error);
        continue;
      }
      fs::rename(to, from, error);
      if (error) return false;
    }
    return true;
  }

 private:
  struct Step {
    fs::path from;  ///< Empty if `to` is a folder that was created.
    fs::path to;
  };

  std::vector<Step> steps_;
};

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
  if (kind == Kind::folder) {
    if (!fs::is_directory(resolved)) in_the_way("is a file; name a folder");
    return;
  }
  if (!fs::is_regular_file(resolved)) in_the_way("is not a regular file");
  if (!overwrite) in_the_way("exists; choose another name, or ask to overwrite it (--force on the command line)");
}

Staging::Staging(const fs::path& target, Kind kind, bool overwrite)
    : given_name_(target), target_(resolve_output(target)), kind_(kind), overwrite_(overwrite) {
  check(target, kind, overwrite);
  std::string name = (fs::is_directory(target_) ? target_ : target_.parent_path()) / concat(kPartialPrefix, "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("create", target);
  scratch_ = name;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

void Staging::finish() const {
  // Beside packed weights, a dense tensor such as "grid.shape" or "p.weight_scale" is taken for a part of one.
  try {
    const Reader reader(path());
  } catch (const Error& error) {
    fail(error.kind(), "the output ", given_name_.string(),
         " is not written, as it could not be read back: ", error.what());
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(scratch_)) File::sync(entry.path());
}

void Staging::commit(std::span<const fs::path> leaving, std::span<const fs::path> arriving) {
  check(target_, kind_, overwrite_);  // Something may have taken the name meanwhile.
  if (fs::is_directory(target_)) {
    exchange_files(leaving, arriving);
  } else {
    fs::rename(path(), target_);
    File::sync(target_.parent_path());
  }
}

void Staging::exchange_files(std::span<const fs::path> leaving, std::span<const fs::path> arriving) {
  const fs::path aside = scratch_ / kReplacedFolder;
  if (!leaving.empty()) fs::create_directory(aside);
  Moves moves;
  try {
    with_io_errors([&] {
      moves.run(target_, aside, leaving);
      moves.run(path(), target_, arriving);
    });
  } catch (const Error& error) {
    if (moves.undo()) throw;
    const fs::path kept = std::exchange(scratch_, {});
    fail(error.kind(), error.what(), "; the old files and the new ones that are missing from ", given_name_.string(),
         " are in ", kept.string());
  }
}

}  // namespace halftile::checkpoint
