// Preloaded into the command, to stop it at an exact step of writing. At change number FAKE_DISK_STEP to the disk, the
// process gets FAKE_DISK_SIGNAL; if that is 0, the disk is full from then on, and if it is -1, for that
// change alone.
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

namespace {

long setting(const char* name) { return std::strtol(std::getenv(name), nullptr, 10); }

bool is_full() {
  static long step = 0;
  static const long fault_step = setting("FAKE_DISK_STEP");
  static const int signal = static_cast<int>(setting("FAKE_DISK_SIGNAL"));
  ++step;
  if (signal == 0) return step >= fault_step;
  if (signal == -1) return step == fault_step;
  if (step == fault_step) std::raise(signal);
  return false;
}

template <class Result, class... Arguments>
Result change_disk(const char* function, Arguments... arguments) {
  if (!is_full()) return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, function))(arguments...);
  errno = ENOSPC;
  return -1;
}

}  // namespace

// Bound by name, as the C library's own declarations differ between its releases.
ssize_t fake_pwrite(int file, const void* data, size_t bytes, off_t offset) asm("pwrite");
ssize_t fake_sendfile(int to, int from, off_t* offset, size_t bytes) asm("sendfile");
int fake_fsync(int file) asm("fsync");
int fake_rename(const char* from, const char* to) asm("rename");

ssize_t fake_pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return change_disk<ssize_t>("pwrite", file, data, bytes, offset);
}
ssize_t fake_sendfile(int to, int from, off_t* offset, size_t bytes) {
  return change_disk<ssize_t>("sendfile", to, from, offset, bytes);
}
int fake_fsync(int file) { return change_disk<int>("fsync", file); }
int fake_rename(const char* from, const char* to) { return change_disk<int>("rename", from, to); }
