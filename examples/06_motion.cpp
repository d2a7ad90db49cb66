// Finds the motion between two frames, and draws it as one arrow for each block. The frames are binary PGM files, or
// else a made-up scene in which a disc crosses a moving background.
#include <cmath>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>
#include <vector>

#include <halftile/packed.hpp>

#include "arrays.hpp"

using namespace halftile;

namespace {

constexpr int kBlock = 16;

struct Frame {
  int rows = 0;
  int cols = 0;
  std::vector<std::uint8_t> pixels;
};

Frame read_pgm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  const auto number = [&] {
    while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    int value = 0;
    file >> value;
    return value;
  };
  const bool binary = file.get() == 'P' && file.get() == '5';
  const int cols = number();
  const int rows = number();
  const int white = number();
  if (!binary || cols < 1 || rows < 1 || cols > 16384 || rows > 16384 || white < 1 || white > 255) {
    throw std::runtime_error(path + " is not a binary 8-bit PGM image of at most 16384x16384 pixels");
  }
  Frame frame{rows, cols, std::vector<std::uint8_t>(rows * cols)};
  if (!file.ignore().read(reinterpret_cast<char*>(frame.pixels.data()), rows * cols))
    throw std::runtime_error(path + " is cut short");
  return frame;
}

/// From one time to the next, the background moves 3 pixels to the right, and the disc 7 up and 7 to the left.
Frame scene_at(int time) {
  const auto texture = [](unsigned y, unsigned x) { return (y * 7919 + x) * (x * 104729 + y) * 2654435761U >> 24; };
  Frame frame{200, 500, {}};
  for (int y = 0; y < frame.rows; ++y) {
    for (int x = 0; x < frame.cols; ++x) {
      const int disc_y = y + 7 * time;
      const int disc_x = x + 7 * time;
      const bool on_disc = std::hypot(disc_y - 110, disc_x - 250) < 70;
      frame.pixels.push_back(on_disc ? texture(disc_y + 1000, disc_x) : texture(y, x - 3 * time));
    }
  }
  return frame;
}

/// For each block, (dy, dx) to where it was in the earlier frame.
std::vector<std::int32_t> find_offsets(const Frame& earlier, const Frame& later, int rows, int cols, Device device) {
  example::DeviceVector reference(earlier.pixels, device);
  example::DeviceVector current(later.pixels, device);
  example::DeviceVector offsets(std::vector<std::int32_t>(rows * cols * 2), device);
  example::DeviceVector costs(std::vector<std::int32_t>(rows * cols), device);
  match_blocks({current.data(), DType::u8, later.rows, later.cols, later.cols, 1, device},
               {reference.data(), DType::u8, earlier.rows, earlier.cols, earlier.cols, 1, device},
               {offsets.data(), DType::i32, {rows, cols, 2}, device}, {costs.data(), DType::i32, {rows, cols}, device},
               {.block = kBlock, .radius = 16});
  return offsets.download();
}

/// A block moved against its offset.
const char* arrow(int dy, int dx) {
  constexpr const char* kArrows[] = {"→", "↗", "↑", "↖", "←", "↙", "↓", "↘"};
  if (dy == 0 && dx == 0) return "·";
  return kArrows[(std::lround(std::atan2(dy, -dx) / std::numbers::pi * 4) + 8) % 8];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3 || argc > 4 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: " << argv[0] << " [DEVICE [EARLIER.pgm LATER.pgm]]\nThe default device is cpu.\n";
    return 2;
  }
  const Device device = find_device(argc > 1 ? argv[1] : "cpu");
  const bool made_up = argc < 4;
  const Frame earlier = made_up ? scene_at(0) : read_pgm(argv[2]);
  const Frame later = made_up ? scene_at(1) : read_pgm(argv[3]);
  const int rows = (later.rows + kBlock - 1) / kBlock;
  const int cols = (later.cols + kBlock - 1) / kBlock;
  const std::vector<std::int32_t> offsets = find_offsets(earlier, later, rows, cols, device);
  for (int i = 0; i < rows * cols; ++i)
    std::cout << arrow(offsets[2 * i], offsets[2 * i + 1]) << (i % cols == cols - 1 ? '\n' : ' ');

  const auto has_offset = [&](int row, int col, int dy, int dx) {
    return offsets[2 * (row * cols + col)] == dy && offsets[2 * (row * cols + col) + 1] == dx;
  };
  if (made_up && !(has_offset(1, 1, 0, -3) && has_offset(6, 15, 7, 7)))
    throw std::runtime_error("the scene moves otherwise");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "failed: " << error.what() << '\n';
  return 1;
}
