// The members of a batch as problems of their own, and how the threads divide them.
#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.hpp"

namespace halftile::detail::cpu {

class Members {
 public:
  /// Reads the ends of any groups.
  explicit Members(const Problem& problem);

  /// Empty groups are left out.
  [[nodiscard]] std::int64_t size() const { return groups_.empty() ? uniform_count_ : std::ssize(groups_); }
  /// Whether all members have one shape.
  [[nodiscard]] bool are_alike() const { return !problem_.batch.is_grouped(); }

  /// Its batch holds only its gate.
  [[nodiscard]] Problem at(std::int64_t index) const;

  /// How many of the threads a member should be cut for. Together that makes several pieces for each thread, so that
  /// uneven groups end at about the same time.
  [[nodiscard]] int threads_for(std::int64_t index, int threads) const;

  /// Writes zeros to the columns that no group takes.
  void clear_the_rest() const;

 private:
  struct Group {
    int member;
    std::int64_t begin;
    std::int64_t end;
  };

  const Problem& problem_;
  std::int64_t uniform_count_;
  std::vector<Group> groups_;
};

}  // namespace halftile::detail::cpu
