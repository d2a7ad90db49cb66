#pragma once

#include <cstdint>
#include <functional>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

/// An output that is built in a hidden folder beside its final name, and takes that name only when it is whole.
class Staging {
 public:
  enum class Kind : std::uint8_t { file, folder };

  /// Throws if `target` may not be written: it exists without `overwrite`, is of the other kind, or is a folder of
  /// something other than a model. An empty folder may always be filled.
  static void check(const fs::path& target, Kind kind, bool overwrite);

  Staging(const fs::path& target, Kind kind, bool overwrite);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Where the caller creates the file or folder.
  [[nodiscard]] fs::path path() const { return scratch_ / target_.filename(); }

  /// Refuses an output that cannot be read back. `last_chance` is called once all is on the disk, and may throw to call
  /// the output off.
  void commit(const std::function<void()>& last_chance = [] {});

 private:
  fs::path given_name_;  ///< For messages.
  fs::path target_;
  fs::path scratch_;
  Kind kind_;
  bool overwrite_;
};

/// The absolute name that writing to `target` replaces. A link to a folder is followed. A link to a file is not, as in
/// a Hugging Face cache that file is shared.
fs::path resolve_output(const fs::path& target);

}  // namespace halftile::checkpoint
