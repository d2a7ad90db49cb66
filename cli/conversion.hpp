// What `compress` and `decompress` share: from one checkpoint to another, a tensor at a time.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/rewrite.hpp"
#include "parser.hpp"

namespace halftile::cli {

/// Thrown after Ctrl-C or SIGTERM, so that the unfinished output is removed on the way out.
struct Interrupted {
  int signal;
};

/// From here on, those signals and SIGHUP are only noted, for `stop_if_signalled` to throw.
void defer_signals();
void stop_if_signalled();

std::uint64_t total_bytes(const checkpoint::Reader& input);

/// Adds what became of the other files of the input and of the output.
void describe_files(const checkpoint::Reader& input, const checkpoint::Contents& contents,
                    const checkpoint::OldFiles& old, Report& report);

class Conversion {
 public:
  /// `packs` says that the output has packed weights.
  explicit Conversion(bool packs) : packs_(packs) {}

  void declare(Arguments& arguments);

  /// Opens the input, once it is clear that the output may be written.
  [[nodiscard]] checkpoint::Reader open();

  /// `tensors[i]` is what the input's tensor i becomes, by `change(i, tensor)`.
  void write(const checkpoint::Reader& input, std::span<const TensorInfo> tensors, std::optional<DType> dtype,
             const std::function<Tensor(std::size_t, Tensor)>& change);

  /// Adds the sizes before and after, and what became of the other files of both folders.
  void describe(const checkpoint::Reader& input, std::span<const TensorInfo> tensors, bool written,
                Report& report) const;

 private:
  std::string input_;
  std::string output_;
  bool packs_;
  bool force_ = false;
  checkpoint::OldFiles old_files_;
};

}  // namespace halftile::cli
