#pragma once

#include <string>
#include <vector>

#include "core/backend.hpp"
#include "gpu/select/aligned_operand.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu {

/// Chooses a kernel and configuration for each product, aligns its operands and launches it.
///
/// `Context::kernel` takes a kernel ("hopper-tiled"), the kernels that share a first word ("hopper"), or one
/// configuration as `kernel_name` spells it.
class Multiplier final : public detail::Multiplier {
 public:
  /// Copies between views of one shape and type; `to` has aligned rows.
  using CopyRows = void (*)(const ConstMatrixView& from, const MatrixView& to, const CopiedMembers& members,
                            void* stream);

  /// The kernels that share the first one's first word are the default. The last one must take every problem.
  Multiplier(const detail::Runtime& runtime, const Chip& chip, KernelTable entries, CopyRows copy_rows);

  [[nodiscard]] std::string kernel_name(const Problem& problem, const Context& context) const override;
  [[nodiscard]] std::size_t scratch_bytes(const Problem& problem, const Context& context) const override;
  void multiply(const Problem& problem, const Context& context) const override;

  /// One way to run a problem.
  struct Candidate {
    const KernelEntry* kernel = nullptr;
    Config config;
    bool transposed = false;
    double microseconds = 0;  ///< As predicted.

    [[nodiscard]] Problem orient(const Problem& problem) const { return transposed ? problem.transposed() : problem; }
    [[nodiscard]] std::string name() const {
      return config_name(kernel->row.name, config, transposed).append(kernel->name_suffix);
    }
  };

  /// All that compete for a problem, for tests and for fitting the cost models.
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem, const Context& context) const;

  /// The part of the device that the current context may use. Call it inside `Runtime::as_current`.
  [[nodiscard]] Chip chip() const;

 private:
  struct Launch;

  template <class Visit>
  void for_each_candidate(const Chip& chip, const Problem& problem, std::string_view wanted, Visit visit) const;
  [[nodiscard]] Candidate choose(const Chip& chip, const Problem& problem, const Context& context) const;
  /// Call it inside `Runtime::as_current`.
  [[nodiscard]] Launch prepare(const Problem& problem, const Context& context) const;

  const detail::Runtime& runtime_;
  Chip device_;
  KernelTable entries_;
  CopyRows copy_rows_;
};

}  // namespace halftile::gpu
