#include "progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/fail.hpp"

namespace halftile::cli {
namespace {

constexpr int kBarWidth = 30;
constexpr const char* kWipeLine = "\r\033[K";

}  // namespace

Progress::Progress(const char* activity, std::uint64_t total)
    : activity_(activity), total_(std::max<std::uint64_t>(total, 1)), visible_(isatty(STDERR_FILENO) != 0) {
  advance(0);
}

Progress::~Progress() {
  if (visible_) std::cerr << kWipeLine;
}

void Progress::advance(std::uint64_t amount) {
  done_ = std::min(done_ + amount, total_);
  const auto percent = static_cast<int>(100 * done_ / total_);
  if (!visible_ || percent == percent_) return;
  percent_ = percent;
  const int filled = percent * kBarWidth / 100;
  std::cerr << detail::concat(kWipeLine, activity_, " [", std::string(filled, '#'),
                              std::string(kBarWidth - filled, ' '), "] ", percent, '%');
}

}  // namespace halftile::cli
