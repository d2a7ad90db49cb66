// The benchmark's own small kernels. Memory is aligned to 16 bytes, and every failure throws.
#pragma once

#include <cstddef>
#include <span>

#include <halftile/device.hpp>
#include <halftile/matrix.hpp>

namespace halftile::bench {

inline constexpr Device kGpu{Device::Kind::cuda};

/// GELU in place on a contiguous 16-bit matrix of a multiple of 8 elements, as a framework runs it after a product.
void launch_gelu(MatrixView matrix, void* stream);

/// Reads the bytes and does nothing with them.
void launch_read(std::span<const std::byte> bytes, void* stream);

/// Synchronises.
bool same_bytes(const std::byte* first, const std::byte* second, std::size_t size);

void fill_zero(std::span<std::byte> bytes);

std::size_t l2_cache_bytes();

}  // namespace halftile::bench
