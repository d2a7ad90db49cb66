// safetensors checkpoints, read and written one tensor at a time. 2:4 and quantised matrices are stored in the forms
// of compressed-tensors; docs/format.md describes them, and the other forms that are read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/buffer.hpp>
#include <halftile/export.hpp>
#include <halftile/matrix.hpp>
#include <halftile/quantized.hpp>
#include <halftile/sparse.hpp>

namespace halftile {

/// How a layer quantises its input before the product.
struct InputQuantization {
  DType dtype = DType::int8;
  /// Of an input whose rows are tokens.
  Granularity granularity{};
  bool zero_points = false;
  /// A static scale for the whole input. Without it, each input gets scales and zero points of its own.
  std::optional<float> scale{};
  std::int8_t zero_point = 0;

  friend bool operator==(const InputQuantization&, const InputQuantization&) = default;
};

/// A tensor as its model knows it: the parts of a sparse or quantised weight count as one, under the dense weight's
/// name.
struct TensorInfo {
  std::string name;
  /// As safetensors spells it, such as "BF16" or "I64". Of a quantised tensor, its codes': "I8" or "F8_E4M3".
  std::string dtype;
  /// Of a sparse or quantised tensor, out x in.
  std::vector<std::int64_t> shape;
  /// Stored in the bitmask form: a matrix of F16, BF16 or F32.
  bool sparse = false;
  /// A sparse or quantised tensor whose model holds the dense weight as in x out, as GPT-2 does.
  bool transposed = false;
  /// Neither `sparse` is set for such a tensor, however it is stored: `prepack` finds whether its values are 2:4.
  std::optional<QuantizedFormat> quantized{};
  /// Set if the layer of a quantised weight quantises its input too.
  std::optional<InputQuantization> inputs{};

  friend bool operator==(const TensorInfo&, const TensorInfo&) = default;
};

/// A tensor in host memory.
struct Tensor {
  TensorInfo info;
  /// The elements in row-major order; of a sparse tensor, the kept values; of a quantised one, a byte for each code.
  Buffer data;
  /// Empty unless the tensor is sparse.
  Buffer bitmask;
  /// Empty unless the tensor is quantised.
  Buffer scales{};
  Buffer zero_points{};

  /// Throws unless this is a dense matrix of F16, BF16 or F32.
  [[nodiscard]] HALFTILE_API ConstMatrixView dense_view() const;
  /// Throws unless this is sparse. `compress` takes the result.
  [[nodiscard]] HALFTILE_API BitmaskView sparse_view() const;
  /// Throws unless this is quantised. `prepack` and `dequantize` take the result.
  [[nodiscard]] HALFTILE_API QuantizedView quantized_view() const;
};

struct ReadOptions {
  /// Reads a folder's model.VARIANT.safetensors, or the shards of model.safetensors.index.VARIANT.json.
  std::string variant{};
  /// Shows a weight that a pruning tool stored beside its mask as their product, under the weight's usual name.
  bool apply_masks = false;
};

class CheckpointReader {
 public:
  /// Opens a safetensors file or a model folder, sharded or not, and checks its headers. A quantised model that
  /// halftile cannot run is refused. Of a folder with a model and a PEFT adapter, only the model is read.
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
  /// A quantised tensor, from plain arrays in host memory or from a packed weight on any device.
  HALFTILE_API void write(std::string_view name, const QuantizedView& values);
  HALFTILE_API void write(std::string_view name, const QuantizedMatrixView& weight, const Context& context = {});

  /// Refuses names that a reader would take for parts of a sparse or quantised tensor.
  HALFTILE_API void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// For a writer of whole model folders: the dense tensors in which compressed-tensors stores a quantised one, from
/// values in host memory.
HALFTILE_API std::vector<Tensor> quantized_parts(const TensorInfo& info, const QuantizedView& values);

/// The JSON of config.json's `quantization_config` for the quantised ones among these tensors.
HALFTILE_API std::string quantization_config(std::span<const TensorInfo> tensors);

}  // namespace halftile
