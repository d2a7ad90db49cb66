#include "checkpoint/parts.hpp"

#include "checkpoint/quantized_writer.hpp"
#include "checkpoint/tensor.hpp"
#include "core/groups.hpp"

namespace halftile::checkpoint {

std::string_view module_of(std::string_view name) {
  constexpr std::string_view kSuffix = ".weight";
  return name.ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : name;
}

std::vector<Entry> parts_of(const TensorInfo& tensor) {
  if (tensor.quantized) return quantized_parts_of(tensor);
  const Entry dense{tensor.name, tensor.dtype, tensor.shape};
  static_cast<void>(dense.bytes());  // Bounds the sizes.
  if (!tensor.sparse) return {dense};
  if (!is_float_matrix(tensor)) {
    fail(Error::Kind::type, "the sparse tensor ", quote(tensor.name), " must be a matrix of F16, BF16 or F32, not ",
         tensor.dtype, " ", to_string(tensor.shape));
  }
  const auto name = [&](Part part) { return concat(module_of(tensor.name), kPartSuffixes[part]); };
  const std::int64_t rows = tensor.shape[0];
  const std::int64_t cols = tensor.shape[1];
  return {{name(kData), tensor.dtype, {rows, detail::kept_cols(cols)}},
          {name(kBitmask), "U8", {rows, detail::bitmask_cols(cols)}},
          {name(kShape), "I64", {2, 1}}};
}

std::uint64_t stored_bytes(const TensorInfo& tensor) {
  std::uint64_t bytes = 0;
  for (const Entry& part : parts_of(tensor)) bytes += part.bytes();
  return bytes;
}

}  // namespace halftile::checkpoint
