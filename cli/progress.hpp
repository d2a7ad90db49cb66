#pragma once

#include <cstdint>

namespace halftile::cli {

/// A bar on standard error, drawn only if that is a terminal, and wiped at the end.
class Progress {
 public:
  Progress(const char* activity, std::uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::uint64_t amount);

 private:
  const char* activity_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  int percent_ = -1;
  bool visible_;
};

}  // namespace halftile::cli
