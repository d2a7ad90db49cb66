#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpu/config.hpp"
#include "gpu/runtime.hpp"

namespace halftile::gpu {

/// Chooses a kernel and configuration for each product, aligns its operands and launches it.
///
/// `Context::kernel` takes a family ("hopper-tiled"), the families that share a first word ("hopper"), or one
/// configuration as `kernel_name` spells it.
class Multiplier final : public detail::Multiplier {
 public:
  /// Copies between 16-bit views of one shape; `to` has aligned rows.
  using CopyRows = void (*)(const ConstMatrixView& from, const MatrixView& to, void* stream);

  /// The families that share the first one's first word are the default. The last one must take every problem.
  Multiplier(const Runtime& runtime, std::vector<std::unique_ptr<Family>> families, CopyRows copy_rows);

  [[nodiscard]] std::vector<std::string> kernels() const override;
  [[nodiscard]] std::string kernel_name(const Problem& problem, const Context& context) const override;
  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Context& context) const override;
  void multiply(const Problem& problem, const Context& context) const override;

  struct Candidate {
    std::string name;
    double predicted_microseconds;
  };

  /// Every configuration that competes for a problem, for the benchmark that checks the cost models.
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem, const Context& context) const;

 private:
  struct Choice;
  struct Plan;

  template <class Visit>
  void for_each_choice(const Problem& aligned, std::string_view wanted, Visit visit) const;
  [[nodiscard]] Choice choose(const Problem& aligned, const Context& context) const;
  /// Call it inside `Runtime::as_current`, as a choice depends on the context.
  [[nodiscard]] Plan plan(const Problem& problem, const Context& context) const;

  const Runtime& runtime_;
  std::vector<std::unique_ptr<Family>> families_;
  CopyRows copy_rows_;
};

}  // namespace halftile::gpu
