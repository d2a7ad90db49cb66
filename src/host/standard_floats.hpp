#pragma once

#include <cfenv>

namespace halftile::detail {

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

}  // namespace halftile::detail
