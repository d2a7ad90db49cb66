// safetensors checkpoints, read and written one tensor at a time. 2:4 matrices are stored in the `sparse-24-bitmask`
// form of compressed-tensors; docs/format.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/buffer.hpp>
#include <halftile/export.hpp>
#include <halftile/matrix.hpp>
#include <halftile/sparse.hpp>

namespace halftile {

/// A tensor as its model knows it: the three parts of a sparse weight count as one, under the dense weight's name.
struct TensorInfo {
  std::string name;
  /// As safetensors spells it, such as "BF16" or "I64".
  std::string dtype;
  /// Of a sparse tensor, out x in.
  std::vector<std::int64_t> shape;
  /// Stored in the bitmask form: a matrix of F16, BF16 or F32.
  bool sparse = false;
  /// A sparse tensor whose model holds the dense weight as in x out, as GPT-2 does.
  bool transposed = false;

  friend bool operator==(const TensorInfo&, const TensorInfo&) = default;
};

/// A tensor in host memory.
struct Tensor {
  TensorInfo info;
  /// The elements in row-major order; of a sparse tensor, the kept values.
  Buffer data;
  /// Empty unless the tensor is sparse.
  Buffer bitmask;

  /// Throws unless this is a dense matrix of F16, BF16 or F32.
  [[nodiscard]] HALFTILE_API ConstMatrixView dense_view() const;
  /// Throws unless this is sparse. `compress` takes the result.
  [[nodiscard]] HALFTILE_API BitmaskView sparse_view() const;
};

struct ReadOptions {
  /// Reads a folder's model.VARIANT.safetensors, or the shards of model.safetensors.index.VARIANT.json.
  std::string variant{};
  /// Shows a weight that a pruning tool stored beside its mask as their product, under the weight's usual name.
  bool apply_masks = false;
};

class CheckpointReader {
 public:
  /// Opens a safetensors file or a model folder, sharded or not, and checks its headers. A quantised model is refused.
  /// Of a folder with a model and a PEFT adapter, only the model is read.
  HALFTILE_API explicit CheckpointReader(const std::filesystem::path& path);
  HALFTILE_API CheckpointReader(const std::filesystem::path& path, const ReadOptions& options);

  /// Sorted by name.
  [[nodiscard]] HALFTILE_API const std::vector<TensorInfo>& tensors() const;

  /// Checks a sparse tensor's bitmask too. Safe from many threads.
  [[nodiscard]] HALFTILE_API Tensor read(std::string_view name) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

struct WriteOptions {
  /// Replaces an existing file, which is otherwise refused.
  bool overwrite = false;
};

/// Writes one safetensors file. Nothing appears under its name before `commit`, and a writer that is destroyed
/// earlier leaves nothing behind.
class CheckpointWriter {
 public:
  /// Each of `tensors` must then be written, in any order.
  HALFTILE_API CheckpointWriter(const std::filesystem::path& path, std::span<const TensorInfo> tensors,
                                const WriteOptions& options = {});
  HALFTILE_API ~CheckpointWriter();

  /// A dense tensor's elements in row-major order, from host memory.
  HALFTILE_API void write(std::string_view name, std::span<const std::byte> data);
  /// A sparse tensor, from any device.
  HALFTILE_API void write(std::string_view name, SparseView matrix, const Context& context = {});

  /// Refuses names that a reader would take for parts of a sparse or quantised tensor.
  HALFTILE_API void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halftile
