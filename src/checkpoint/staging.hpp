#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

/// An output that is built in a hidden folder, and appears under its name only when it is whole. The hidden folder lies
/// beside that name, or inside it if it is an existing folder, which may be a mount point.
class Staging {
 public:
  enum class Kind : std::uint8_t { file, folder };

  /// Throws if `target` is of the other kind, or is a file that exists without `overwrite`. What a folder may hold is
  /// for the caller to check.
  static void check(const fs::path& target, Kind kind, bool overwrite);

  Staging(const fs::path& target, Kind kind, bool overwrite);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Where the caller creates the file or folder.
  [[nodiscard]] fs::path path() const { return scratch_ / (kind_ == Kind::file ? target_.filename() : "new"); }

  /// Refuses an output that cannot be read back, and waits until all of it is on the disk.
  void finish() const;

  /// After `finish`. An existing folder stays: the files `leaving` move out of it and then those `arriving` move in,
  /// each in the given order. On a failure they all move back.
  void commit(std::span<const fs::path> leaving = {}, std::span<const fs::path> arriving = {});

 private:
  void exchange_files(std::span<const fs::path> leaving, std::span<const fs::path> arriving);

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
