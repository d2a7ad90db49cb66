// Files whose every failure is an `Error` that names the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/fail.hpp"

namespace halftile::checkpoint {

namespace fs = std::filesystem;
using detail::concat;
using detail::fail;

/// The longest name of a file that an index or a config may give.
constexpr std::size_t kMaxFileNameBytes = 4096;

class File {
 public:
  /// A regular file, to read.
  static File open(const fs::path& path);
  /// A file that does not exist yet, to write.
  static File create(const fs::path& path);
  /// Waits until a file's content, or a folder's list of names, is on the disk.
  static void sync(const fs::path& path);

  File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const;

  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  [[nodiscard]] std::string read_text(std::uint64_t offset, std::size_t bytes) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void write_text(std::uint64_t offset, std::string_view text) const { write(offset, std::as_bytes(std::span(text))); }

 private:
  File(fs::path path, int flags);

  fs::path path_;
  int descriptor_;
};

/// Takes from a file or folder of ours the rights of group and others that they lack on `source`. If `source` is a
/// folder and `path` a file, those who cannot enter the folder lose all rights.
void limit_access(const fs::path& path, const fs::path& source);

/// Throws "cannot `action` `path`", with errno's words.
[[noreturn]] void fail_with_errno(const char* action, const fs::path& path);

/// Throws an error about the content of a file.
template <class... Parts>
[[noreturn]] void refuse(const fs::path& path, const Parts&... parts) {
  fail(Error::Kind::value, concat(path.string(), ": ", parts...));
}

/// A name from a file, without the control characters that would steer a terminal.
std::string printable(std::string_view name);

/// The same, quoted and cut to a length that suits a message.
std::string quote(std::string_view name);

/// Runs `action`, and turns what std::filesystem throws into an `Error`.
template <class Action>
auto with_io_errors(const Action& action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    fail(Error::Kind::io, error.path1().string(), error.path2().empty() ? "" : " to ", error.path2().string(), ": ",
         error.code().message());
  }
}

}  // namespace halftile::checkpoint
