#pragma once

#include <array>
#include <cstdint>

namespace halftile::bench {

/// An m x k matrix times a k x n one. For a layer, m and k are the weight's outputs and inputs, and n is the tokens.
struct Shape {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;

  bool operator==(const Shape&) const = default;
};

struct Weight {
  std::int64_t out;
  std::int64_t in;
};

inline constexpr std::array<Weight, 3> kCpuWeights{{{4096, 4096}, {14336, 4096}, {4096, 14336}}};
inline constexpr std::array<Weight, 7> kGpuWeights{
    {{4096, 4096}, {14336, 4096}, {4096, 14336}, {28672, 4096}, {1024, 4096}, {8192, 8192}, {3072, 768}}};

inline constexpr std::array<std::int64_t, 5> kCpuTokens{1, 4, 16, 64, 512};
inline constexpr std::array<std::int64_t, 7> kGpuTokens{1, 4, 16, 64, 256, 1024, 4096};
/// Of B, when a layer's weight is the A of a sparse `matmul`.
inline constexpr std::array<std::int64_t, 2> kGpuMatmulColumns{1024, 4096};

constexpr Shape cube(std::int64_t side) { return {side, side, side}; }

/// For D = A·B + X.
inline constexpr std::array kCpuProducts{cube(128), cube(256), cube(1024), cube(2048)};
inline constexpr std::array kGpuProducts{cube(128),
                                         cube(256),
                                         cube(1024),
                                         cube(2048),
                                         cube(4096),
                                         cube(8192),
                                         Shape{8192, 8192, 256},
                                         Shape{256, 256, 16384},
                                         Shape{4095, 4097, 4093}};

}  // namespace halftile::bench
