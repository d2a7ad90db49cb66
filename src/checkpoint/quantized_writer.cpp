#include "checkpoint/quantized_writer.hpp"

#include <cmath>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "checkpoint/fields.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/schemes.hpp"
#include "checkpoint/tensor.hpp"

namespace halftile::checkpoint {
namespace {

template <class... Why>
[[noreturn]] void cannot_store(const TensorInfo& tensor, const Why&... why) {
  fail(Error::Kind::value, concat("tensor ", quote(tensor.name), " cannot be stored: ", why...));
}

const QuantizedFormat& storable_format(const TensorInfo& tensor) {
  if (!tensor.quantized || tensor.sparse) cannot_store(tensor, "it must be declared as quantised, and not as sparse");
  const QuantizedFormat& format = *tensor.quantized;
  if (tensor.shape.size() != 2 || tensor.shape[0] <= 0 || tensor.shape[1] <= 0) {
    cannot_store(tensor, "it is quantised and ", to_string(tensor.shape), ", but must be a matrix that is not empty");
  }
  static_cast<void>(Entry{tensor.name, "I8", tensor.shape}.bytes());  // Bounds the sizes.
  if (!detail::is_code(format.dtype) || (format.dtype == DType::fp8 && format.zero_points)) {
    cannot_store(tensor, "its codes must be int4, int8, or fp8 without zero points");
  }
  if (const auto [rows, cols] = format.granularity; rows < 0 || cols < 0 || (rows != 1 && (rows == 0) != (cols == 0))) {
    cannot_store(tensor, "compressed-tensors has no blocks of ", rows, "x", cols);
  }
  if (!tensor.inputs) return format;
  if (const char* why = misfit(format, *tensor.inputs)) cannot_store(tensor, "no product takes ", why);
  if (const float scale = tensor.inputs->scale.value_or(1); !std::isfinite(scale) || scale <= 0) {
    cannot_store(tensor, "its input scale is ", scale, ", but must be positive and finite");
  }
  return format;
}

/// As compressed-tensors itself chooses.
bool is_packed(const QuantizedFormat& format, const TensorInfo& tensor) {
  return format.dtype != DType::fp8 && !tensor.inputs;
}

const char* format_name(const QuantizedFormat& format, const TensorInfo& tensor) {
  if (is_packed(format, tensor)) return "pack-quantized";
  return !tensor.inputs ? "naive-quantized" : format.dtype == DType::fp8 ? "float-quantized" : "int-quantized";
}

Json arguments_json(DType dtype, Granularity granularity, bool zero_points, const char* by_row) {
  Json arguments{{"num_bits", detail::packed_bits(dtype)},
                 {"type", dtype == DType::fp8 ? "float" : "int"},
                 {"symmetric", !zero_points},
                 {"dynamic", false},
                 {"strategy", granularity.rows == 0 ? "tensor" : by_row}};
  if (granularity.rows > 1) {
    arguments["strategy"] = "block";
    arguments["block_structure"] = {granularity.rows, granularity.cols};
  } else if (granularity.cols != 0) {
    arguments["strategy"] = "group";
    arguments["group_size"] = granularity.cols;
  }
  return arguments;
}

Json group_json(const TensorInfo& tensor) {
  const QuantizedFormat& format = storable_format(tensor);
  Json group{{"format", format_name(format, tensor)},
             {"weights", arguments_json(format.dtype, format.granularity, format.zero_points, "channel")},
             {"input_activations", nullptr}};
  if (const auto& inputs = tensor.inputs) {
    group["input_activations"] = arguments_json(inputs->dtype, inputs->granularity, inputs->zero_points, "token");
    group["input_activations"]["dynamic"] = !inputs->scale;
  }
  return group;
}

void check_declared(const TensorInfo& tensor, const QuantizedView& values) {
  const QuantizedFormat& format = storable_format(tensor);
  const auto is = [](const ConstMatrixView& view, DType dtype, std::int64_t rows, std::int64_t cols) {
    return view.data != nullptr && view.dtype == dtype && view.rows == rows && view.cols == cols;
  };
  const std::int64_t rows = format.granularity.scale_rows(tensor.shape[0]);
  const std::int64_t cols = format.granularity.scale_cols(tensor.shape[1]);
  if (!is(values.codes, format.dtype, tensor.shape[0], tensor.shape[1]) || values.granularity != format.granularity ||
      !is(values.scales, format.scale_dtype, rows, cols) || values.zero_points.has_value() != format.zero_points ||
      (values.zero_points && !is(*values.zero_points, DType::int8, rows, cols))) {
    cannot_store(tensor, "it was declared with another type, shape or form");
  }
  for (const ConstMatrixView& view : {values.codes, values.scales, values.zero_points.value_or(values.codes)}) {
    if (view.device != Device{}) cannot_store(tensor, "its arrays must be on the CPU");
  }
  if (const char* fault = range_fault(values)) cannot_store(tensor, "it has ", fault);
}

}  // namespace

std::vector<Entry> quantized_parts_of(const TensorInfo& tensor) {
  const QuantizedFormat& format = storable_format(tensor);
  const auto [rows, cols] = std::pair(tensor.shape[0], tensor.shape[1]);
  const Shape blocks{format.granularity.scale_rows(rows), format.granularity.scale_cols(cols)};
  const Shape scales = format.granularity == Granularity::tensor() ? Shape{1} : blocks;
  std::vector<Entry> parts;
  const auto add = [&](const char* suffix, std::string_view dtype, const Shape& shape) {
    parts.push_back({concat(module_of(tensor.name), suffix), std::string(dtype), shape});
  };
  const bool packed = is_packed(format, tensor);
  if (packed) {
    add(".weight_packed", "I32", words_shape(rows, cols, format.dtype, FieldOrder::along_rows));
    add(".weight_shape", "I64", {2});
  } else {
    add(".weight", code_spelling(format.dtype), tensor.shape);
  }
  add(".weight_scale", spelling_of(format.scale_dtype), scales);
  if (format.zero_points && packed && format.granularity.rows == 1) {
    add(".weight_zero_point", "I32", words_shape(blocks[0], blocks[1], format.dtype, FieldOrder::down_columns));
  } else if (format.zero_points) {
    add(".weight_zero_point", "I8", scales);
  }
  if (tensor.inputs && tensor.inputs->scale) {
    add(".input_scale", "F32", {1});
    if (tensor.inputs->zero_points) add(".input_zero_point", "I8", {1});
  }
  return parts;
}

std::vector<Tensor> encode_parts(const TensorInfo& tensor, const QuantizedView& values) {
  check_declared(tensor, values);
  std::vector<Tensor> parts;
  for (const Entry& entry : quantized_parts_of(tensor))
    parts.push_back(allocate({entry.name, entry.dtype, entry.shape}));

  auto part = parts.begin();
  const auto put = [&](ConstMatrixView matrix, FieldOrder order_if_packed) {
    if (part->info.dtype == "I32") {
      matrix.dtype = values.codes.dtype;
      pack_fields(matrix, order_if_packed, part->data);
    } else {
      copy_elements(matrix, {part->data.data(), matrix.dtype, matrix.rows, matrix.cols});
    }
    ++part;
  };
  const auto put_bytes = [&](const auto* first, std::size_t count) {
    (part++)->data.copy_from(std::as_bytes(std::span(first, count)));
  };
  put(values.codes, FieldOrder::along_rows);
  if (parts.front().info.dtype == "I32") put_bytes(tensor.shape.data(), 2);
  put(values.scales, {});
  if (values.zero_points) put(*values.zero_points, FieldOrder::down_columns);
  if (tensor.inputs && tensor.inputs->scale) {
    put_bytes(&*tensor.inputs->scale, 1);
    if (tensor.inputs->zero_points) put_bytes(&tensor.inputs->zero_point, 1);
  }
  return parts;
}

std::string describe_quantization(std::span<const TensorInfo> tensors) {
  std::map<std::string, std::string> names;  // Of the groups, by their text without the targets.
  std::set<std::string> formats;
  Json groups = Json::object();
  for (const TensorInfo& tensor : tensors) {
    if (!tensor.quantized) continue;
    const Json group = group_json(tensor);
    const auto [name, is_new] = names.emplace(group.dump(), concat("group_", names.size()));
    if (is_new) groups[name->second] = group;
    groups[name->second]["targets"].push_back(std::string(module_of(tensor.name)));
    formats.insert(string_at(group, "format"));
  }
  if (formats.empty()) fail(Error::Kind::value, "none of the tensors is quantised");
  const Json config{{"quant_method", "compressed-tensors"},
                    {"quantization_status", "compressed"},
                    {"format", formats.size() == 1 ? *formats.begin() : "mixed-precision"},
                    {"config_groups", groups},
                    {"ignore", Json::array()}};
  try {
    return config.dump();
  } catch (const Json::type_error&) {
    fail(Error::Kind::value, "tensor names must be UTF-8");
  }
}

}  // namespace halftile::checkpoint
