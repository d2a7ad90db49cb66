// The products of one device: a table of kernels, and the means to choose and run one.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <halftile/device.hpp>

#include "core/problem.hpp"

namespace halftile::detail {

/// One pair of formats that a kernel is built for.
struct KernelRow {
  std::string_view name;
  Formats formats;
};

/// Whether a device can do something.
struct Support {
  /// Empty if it can, and else what to do instead.
  std::string reason{};

  explicit operator bool() const { return reason.empty(); }
};

class Multiplier {
 public:
  explicit Multiplier(std::vector<KernelRow> table) : table_(std::move(table)) {}
  virtual ~Multiplier() = default;

  /// The default kernel's rows come first.
  [[nodiscard]] std::span<const KernelRow> table() const { return table_; }

  /// Whether any kernel takes an operand of this type.
  [[nodiscard]] Support supports(DType element) const;
  /// Whether any kernel takes these operands. The layout of a dense one does not matter, as it can be copied.
  [[nodiscard]] Support supports(Formats formats) const;
  /// Whether it has the epilogue and the batch of a problem whose operands it takes.
  [[nodiscard]] virtual Support supports(const Problem& /*problem*/) const { return {}; }

  /// The names in the table. A first word that several share, as in "hopper-tiled", stands for all of them.
  [[nodiscard]] std::vector<std::string> kernels() const;

  // Each of these takes a supported problem, and refuses an unknown `Context::kernel` with `fail_unknown_kernel`.
  [[nodiscard]] virtual std::string kernel_name(const Problem& problem, const Context& context) const = 0;
  /// The size of the `Scratch` that `multiply` takes.
  [[nodiscard]] virtual std::size_t scratch_bytes(const Problem& problem, const Context& context) const = 0;
  virtual void multiply(const Problem& problem, const Context& context) const = 0;

 protected:
  static std::string_view first_word(std::string_view name) { return name.substr(0, name.find('-')); }

  [[noreturn]] void fail_unknown_kernel(const Context& context) const;

 private:
  [[nodiscard]] bool has(DType element) const;
  [[nodiscard]] bool has(Formats formats) const;

  std::vector<KernelRow> table_;
};

}  // namespace halftile::detail
