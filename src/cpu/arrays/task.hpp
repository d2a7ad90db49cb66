// What the tasks of reductions and packed math share.
#pragma once

#include <algorithm>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "axes.hpp"

namespace halftile::detail::cpu {

/// Keeps subnormals and rounds to the nearest for a scope, whatever the application has set for this thread.
class StandardFloats {
 public:
  StandardFloats() {
    fegetmode(&saved_);
    fesetmode(FE_DFL_MODE);
  }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;
  ~StandardFloats() { fesetmode(&saved_); }

 private:
  femode_t saved_{};
};

template <int kBytes>
void copy_run(const std::byte* from, std::int64_t stride, std::int64_t count, std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
}

/// Copies `count` elements of an array, from the index `first` on, to contiguous memory.
template <int kArrays>
void gather(const void* data, int element_bytes, const Axes<kArrays>& axes, int array, std::int64_t first,
            std::int64_t count, std::byte* to) {
  const auto copy = element_bytes == 1   ? copy_run<1>
                    : element_bytes == 2 ? copy_run<2>
                    : element_bytes == 4 ? copy_run<4>
                                         : copy_run<8>;
  for (const std::int64_t end = first + count; first < end;) {
    const std::int64_t run = std::min(end - first, axes.at[0].size - first % axes.at[0].size);
    copy(static_cast<const std::byte*>(data) + axes.offset(first, array) * element_bytes, axes.at[0].strides[array],
         run, to);
    first += run;
    to += run * element_bytes;
  }
}

}  // namespace halftile::detail::cpu
