// The memories of an Atlas A2. Each cube core has two vector cores, and reaches them only through global memory.
#pragma once

namespace halftile::ascend {

inline constexpr int kVectorCores = 2;

// A cube core's buffers, and a vector core's unified buffer.
inline constexpr int kL1Bytes = 512 * 1024;
inline constexpr int kL0ABytes = 64 * 1024;
inline constexpr int kL0BBytes = 64 * 1024;
inline constexpr int kL0CBytes = 128 * 1024;
inline constexpr int kUbBytes = 192 * 1024;

/// A cube core keeps a matrix in fractals of 16 x 16 elements:
///
///     L1, L0C   fractals down the columns, each row-major
///     L0A       fractals along the rows, each row-major
///     L0B       fractals along the rows, each column-major
inline constexpr int kFractal = 16;

/// L1 and UB are addressed in blocks. A vector instruction takes eight of them in each of its repeats.
inline constexpr int kBlockBytes = 32;
inline constexpr int kRepeatBytes = 8 * kBlockBytes;

/// The cube orders a `mad` of at least this many fractals before the next. A smaller one needs a barrier.
inline constexpr int kSelfOrderingFractals = 10;

/// While this bit of the CTRL register is clear, Inf saturates and NaN becomes zero.
inline constexpr int kKeepInfAndNanBit = 48;

/// With a flag's id in bits 8 to 11, a cube core's message to both of its vector cores, or theirs to it.
inline constexpr int kPeersMessage = 0x21;

}  // namespace halftile::ascend
