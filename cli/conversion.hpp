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

class Conversion {
 public:
  void declare(Arguments& arguments);

  /// Opens the input, once it is clear that the output may be written.
  [[nodiscard]] checkpoint::Reader open() const;

  /// `tensors[i]` is what the input's tensor i becomes, by `change(i, tensor)`.
  void write(const checkpoint::Reader& input, std::span<const TensorInfo> tensors, std::optional<DType> dtype,
             const std::function<Tensor(std::size_t, Tensor)>& change) const;

  /// Adds the sizes before and after, and what became of the folder's other files.
  void describe(const checkpoint::Reader& input, std::span<const TensorInfo> tensors, bool written,
                Report& report) const;

 private:
  std::string input_;
  std::string output_;
  bool force_ = false;
};

}  // namespace halftile::cli
