#include "checkpoint/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace halftile::checkpoint {

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_with_errno((flags & O_CREAT) != 0 ? "create" : "open", path_);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::open(const fs::path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would otherwise wait for a writer.
  if (!fs::is_regular_file(path)) fail(Error::Kind::io, path.string(), " is not a regular file");
  return file;
}

File File::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_EXCL}; }

void File::sync(const fs::path& path) {
  // EINVAL: a file system with nothing to sync.
  if (fsync(File(path, O_RDONLY).descriptor_) != 0 && errno != EINVAL) fail_with_errno("write", path);
}

std::uint64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read", path_);
  return status.st_size;
}

void File::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", path_);
    if (count == 0) fail(Error::Kind::io, path_.string(), " became shorter while it was being read");
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string File::read_text(std::uint64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void limit_access(const fs::path& path, const fs::path& source) {
  struct stat ours {};
  struct stat theirs {};
  if (stat(path.c_str(), &ours) != 0) fail_with_errno("read", path);
  if (stat(source.c_str(), &theirs) != 0) fail_with_errno("read", source);
  mode_t group = theirs.st_mode >> 3 & 7;
  mode_t others = theirs.st_mode & 7;
  if (S_ISDIR(theirs.st_mode) && !S_ISDIR(ours.st_mode)) {
    group = (group & 1) * 7;
    others = (others & 1) * 7;
  }
  // Our group is then other people, each of whom may or may not be in the source's.
  if (ours.st_gid != theirs.st_gid) group = others = group & others;
  const mode_t mode = ours.st_mode & (07700 | group << 3 | others);
  if (mode == (ours.st_mode & 07777) || chmod(path.c_str(), mode) == 0) return;
  // On a file of our own, these mean a file system without permissions, such as FAT.
  if (errno != EPERM && errno != ENOTSUP && errno != ENOSYS) fail_with_errno("restrict", path);
}

void fail_with_errno(const char* action, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(Error::Kind::io, "cannot ", action, " ", path.string(), ": ", cause);
}

std::string printable(std::string_view name) {
  std::string text(name);
  for (char& c : text) c = static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return text;
}

std::string quote(std::string_view name) {
  std::size_t length = std::min<std::size_t>(name.size(), 200);
  while (length < name.size() && (name[length] & 0xc0) == 0x80) ++length;  // To the end of a UTF-8 character.
  return '"' + printable(name.substr(0, length)) + (length < name.size() ? "...\"" : "\"");
}

}  // namespace halftile::checkpoint
