#include "checkpoint/writer.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/parts.hpp"
#include "checkpoint/quantized_writer.hpp"

namespace halftile::checkpoint {

Writer::Writer(const fs::path& path, std::span<const TensorInfo> tensors, Metadata metadata)
    : file_(File::create(path)) {
  Header header{{}, std::move(metadata)};
  for (const TensorInfo& tensor : tensors) {
    if (!pending_.emplace(tensor.name, tensor).second) {
      fail(Error::Kind::value, "the tensor name ", quote(tensor.name), " is taken");
    }
    for (Entry& part : parts_of(tensor)) header.entries.push_back(std::move(part));
    if (!tensor.sparse && !tensor.quantized) continue;
    const std::string_view module = module_of(tensor.name);
    if (tensor.transposed) header.metadata[concat(kTransposedKey, module)] = "true";
    if (module == tensor.name) header.metadata[concat(kUnsuffixedKey, module)] = "true";
  }
  if (std::ranges::any_of(tensors, [](const TensorInfo& tensor) { return tensor.quantized.has_value(); })) {
    header.metadata[kQuantizationKey] = describe_quantization(tensors);
  }
  // transformers refuses metadata that does not name a framework.
  if (!header.metadata.empty()) header.metadata.emplace("format", "pt");
  write_header(file_, header);
  for (const Entry& entry : header.entries) offsets_[entry.name] = entry.offset;
}

const TensorInfo& Writer::pending(std::string_view name) const {
  const auto found = pending_.find(name);
  if (found == pending_.end()) {
    fail(Error::Kind::value, "tensor ", quote(name), " was not declared, or has been written already");
  }
  return found->second;
}

void Writer::write(std::string_view name, std::span<const std::byte> data, std::span<const std::byte> bitmask) {
  const TensorInfo& info = pending(name);
  if (info.quantized) fail(Error::Kind::value, "tensor ", quote(name), " was declared as quantised");
  const std::span<const std::byte> contents[] = {data, bitmask, std::as_bytes(std::span(info.shape))};
  const std::vector<Entry> parts = parts_of(info);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (contents[i].size() != parts[i].bytes()) {
      fail(Error::Kind::value, "tensor ", quote(parts[i].name), " needs ", parts[i].bytes(), " bytes, but was given ",
           contents[i].size());
    }
    file_.write(offsets_.at(parts[i].name), contents[i]);
  }
  pending_.erase(pending_.find(name));
}

void Writer::write(std::string_view name, const QuantizedView& values) {
  for (Tensor& part : encode_parts(pending(name), values)) file_.write(offsets_.at(part.info.name), part.data.bytes());
  pending_.erase(pending_.find(name));
}

void Writer::write(Tensor tensor) {
  if (tensor.info != pending(tensor.info.name)) {
    fail(Error::Kind::value, "tensor ", quote(tensor.info.name), " was declared with another type, shape or form");
  }
  if (tensor.info.quantized) return write(tensor.info.name, tensor.quantized_view());
  write(tensor.info.name, tensor.data.bytes(), tensor.bitmask.bytes());
}

void Writer::check_complete() const {
  if (!pending_.empty()) fail(Error::Kind::value, "tensor ", quote(pending_.begin()->first), " has not been written");
}

}  // namespace halftile::checkpoint
