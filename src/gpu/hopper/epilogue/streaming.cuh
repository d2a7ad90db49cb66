// The streaming kernel's epilogue for a single product, which writes the reduction's buffer out to any result.
#pragma once

#include "gpu/hopper/epilogue/chunks.cuh"

namespace halftile::gpu::hopper {

/// The usual result goes in chunks, and any other through the portable epilogue.
template <class T, int kThreads>
class StreamingEpilogue {
 public:
  using Cursor = typename ChunkEpilogue<T, kThreads>::Cursor;

  /// `size` is a block's part of d.
  StreamingEpilogue(const Problem& problem, Position size, FragmentBuffer buffer)
      : chunks_(problem, size, buffer), any_(epilogue_of(problem)), size_(size) {}

  [[nodiscard]] HALFTILE_DEVICE Cursor start(Position corner, FragmentBuffer buffer) const {
    Cursor cursor{};
    if (chunks_.applies()) cursor = chunks_.start(corner, buffer);
    return cursor;
  }

  HALFTILE_DEVICE void load_terms(Cursor& cursor) const { chunks_.load_terms(cursor); }

  HALFTILE_DEVICE void finish(const Cursor& cursor, Position corner, FragmentBuffer buffer, int partials,
                              int partial_bytes) const {
    if (chunks_.applies()) return chunks_.finish(cursor, partials, partial_bytes, any_.terms());
    any_.finish_tile<kThreads>(corner.row, corner.col, size_, thread_index(), [&](Position at, auto& values) {
      FragmentBuffer::add_up(buffer.offset(at), any_.runs_down(), partials, partial_bytes, values);
    });
  }

 private:
  ChunkEpilogue<T, kThreads> chunks_;
  kernel::FusedEpilogue<> any_;
  Position size_;
};

}  // namespace halftile::gpu::hopper
