// The public reader and writer.
#include <halftile/checkpoint.hpp>

#include <algorithm>

#include "checkpoint/destination.hpp"
#include "checkpoint/quantized_writer.hpp"
#include "checkpoint/reader.hpp"
#include "checkpoint/staging.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/writer.hpp"

namespace halftile {

using checkpoint::with_io_errors;

struct CheckpointReader::State : checkpoint::Reader {
  using Reader::Reader;
};

CheckpointReader::CheckpointReader(const std::filesystem::path& path) : CheckpointReader(path, {}) {}

CheckpointReader::CheckpointReader(const std::filesystem::path& path, const ReadOptions& options)
    : state_(with_io_errors([&] { return std::make_shared<const State>(path, options); })) {}

const std::vector<TensorInfo>& CheckpointReader::tensors() const { return state_->tensors(); }

Tensor CheckpointReader::read(std::string_view name) const { return state_->read(name); }

struct CheckpointWriter::State {
  State(const std::filesystem::path& path, std::span<const TensorInfo> tensors, bool overwrite)
      : staging(path, checkpoint::Staging::Kind::file, overwrite),
        writer(staging.path(), tensors, {{"format", "pt"}}) {}

  checkpoint::Staging staging;
  checkpoint::Writer writer;
};

CheckpointWriter::CheckpointWriter(const std::filesystem::path& path, std::span<const TensorInfo> tensors,
                                   const WriteOptions& options)
    : state_(with_io_errors([&] {
        const auto is_compressed = [](const TensorInfo& tensor) { return tensor.sparse || tensor.quantized; };
        if (std::ranges::any_of(tensors, is_compressed)) checkpoint::refuse_standard_name({path});
        return std::make_unique<State>(path, tensors, options.overwrite);
      })) {}

CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::write(std::string_view name, std::span<const std::byte> data) {
  if (state_->writer.pending(name).sparse) {
    detail::fail(Error::Kind::value, "tensor ", checkpoint::quote(name), " was declared as sparse");
  }
  state_->writer.write(name, data, {});
}

void CheckpointWriter::write(std::string_view name, SparseView matrix, const Context& context) {
  Tensor tensor = checkpoint::allocate({std::string(name),
                                        std::string(checkpoint::spelling_of(matrix.dtype)),
                                        {matrix.rows, matrix.cols},
                                        true,
                                        state_->writer.pending(name).transposed});
  const BitmaskView layout = tensor.sparse_view();
  Buffer values(tensor.data.size(), matrix.device);
  Buffer bitmask(tensor.bitmask.size(), matrix.device);
  const auto view = [](Buffer& memory, const ConstMatrixView& like) {
    return MatrixView{memory.data(), like.dtype, like.rows, like.cols, like.cols, 1, memory.device()};
  };
  decompress(matrix, view(values, layout.values), view(bitmask, layout.bitmask), context);
  values.copy_to(tensor.data.bytes(), context);
  bitmask.copy_to(tensor.bitmask.bytes(), context);
  state_->writer.write(std::move(tensor));
}

void CheckpointWriter::write(std::string_view name, const QuantizedView& values) { state_->writer.write(name, values); }

void CheckpointWriter::write(std::string_view name, const QuantizedMatrixView& weight, const Context& context) {
  const Quantized values = unpack(weight, context);
  weight.device == Device{} ? write(name, values) : write(name, values.to({}, context));
}

void CheckpointWriter::commit() {
  state_->writer.check_complete();
  with_io_errors([&] {
    state_->staging.finish();
    state_->staging.commit();
  });
}

std::vector<Tensor> quantized_parts(const TensorInfo& info, const QuantizedView& values) {
  return checkpoint::encode_parts(info, values);
}

std::string quantization_config(std::span<const TensorInfo> tensors) {
  return checkpoint::describe_quantization(tensors);
}

}  // namespace halftile
