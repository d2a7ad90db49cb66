// sm80.hpp on the emulator.
#pragma once

#include <cstdint>
#include <span>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::sm80 {

template <bool kTranspose>
void ldmatrix(std::uint32_t (&r)[4], int offset, machine::Site site = machine::Site::caller()) {
  struct Operands {
    Chunk<std::uint16_t> row;
    std::uint32_t* r;
  } operands{load_shared<Chunk<std::uint16_t>>(offset, site), r};

  const auto distribute = [](std::span<void* const> lanes) {
    const auto element = [&](int matrix, int row, int col) -> std::uint32_t {
      return static_cast<Operands*>(lanes[8 * matrix + (kTranspose ? col : row)])->row.items[kTranspose ? row : col];
    };
    for (int lane = 0; lane < kWaveLanes; ++lane) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        static_cast<Operands*>(lanes[lane])->r[matrix] =
            element(matrix, lane / 4, lane % 4 * 2) | element(matrix, lane / 4, lane % 4 * 2 + 1) << 16;
      }
    }
  };
  machine::wave_instruction("ldmatrix", distribute, &operands, site);
}

template <class T>
void mma_m16n8k16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                  machine::Site site = machine::Site::caller()) {
  machine::multiply({&kMma, emulated_detail::kDType<T>, d, a, b}, site);
}

template <class T, int kSelector>
void mma_sp_m16n8k32(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[4], std::uint32_t metadata,
                     machine::Site site = machine::Site::caller()) {
  machine::multiply({&kMmaSp, emulated_detail::kDType<T>, d, a, b, metadata, 2 * kSelector}, site);
}

}  // namespace halftile::kernel::inline HALFTILE_TARGET::sm80
