#include "checkpoint/quantized_reader.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "checkpoint/tensor.hpp"
#include "checkpoint/unstructured.hpp"
#include "core/groups.hpp"

namespace halftile::checkpoint {
namespace {

bool is_power_of_two_type(std::string_view dtype) { return dtype == "F8_E8M0" || dtype == "U8"; }

bool is_all_zero(const Buffer& buffer) {
  return std::all_of(buffer.data(), buffer.data() + buffer.size(), [](std::byte byte) { return byte == std::byte{0}; });
}

/// The elements of an entry of I32 or I64.
std::vector<std::int64_t> read_integers(const Entry& entry, const EntrySource& source) {
  const Buffer bytes = source.read(entry);
  const auto widen = [&]<class Integer>(Integer) {
    const std::span stored(reinterpret_cast<const Integer*>(bytes.data()), bytes.size() / sizeof(Integer));
    return std::vector<std::int64_t>(stored.begin(), stored.end());
  };
  return entry.dtype == "I32" ? widen(std::int32_t{}) : widen(std::int64_t{});
}

/// Undoes the decrement of GPTQ's zero points.
void increment(Buffer& words, DType dtype, Decrement decrement) {
  if (decrement == Decrement::none) return;
  const std::uint32_t ones = dtype == DType::int4 ? 0x11111111 : 0x01010101;
  // Adding without each field's top bit keeps the carry within the field.
  const std::uint32_t tops = decrement == Decrement::each_field ? ones << (detail::packed_bits(dtype) - 1) : 0;
  for (std::uint32_t& word : std::span(reinterpret_cast<std::uint32_t*>(words.data()), words.size() / 4)) {
    word = ((word & ~tops) + ones) ^ (word & tops);
  }
}

}  // namespace

std::string_view quantized_module(std::string_view name) {
  for (const std::string_view suffix : {".weight_scale", ".weight_scale_inv", ".weight_packed", ".qweight"}) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  return {};
}

void refuse_stray_part(const Entry& entry, const EntrySource& source) {
  const std::string& name = entry.name;
  bool is_stray = entry.dtype.starts_with("F8") || (entry.dtype == "I8" && name.ends_with(".weight"));
  // AWQ divides some activations by "act.scales".
  for (const char* suffix : {".scales", ".qzeros", "_scale_inv", "_packed"}) is_stray |= name.ends_with(suffix);
  is_stray |= entry.dtype == "I8" && source.find(name + "_scale") != nullptr;
  if (!is_stray) return;
  refuse(source.path, "tensor ", quote(name), " (", entry.dtype, " ", to_string(entry.shape),
         ") belongs to the model's ",
         "quantisation, but not to a layer's weight with its scales, so halftile cannot apply it; ", kUseUnquantised);
}

template <class... Why>
void StoredWeight::wrong(const Why&... why) const {
  refuse(path_, "the quantised tensor ", quote(info_.name), " ", why...);
}

StoredWeight::StoredWeight(std::string module, const Scheme& scheme, const EntrySource& source)
    : module_(std::move(module)), path_(source.path), scheme_(scheme) {
  info_ = {module_ + ".weight", std::string(code_spelling(scheme.weights.dtype)), {}};
  find_codes(source);
  find_scales(source);
  find_zero_points(source);
  check_group_order(source);
  find_inputs(source);
  info_.quantized = scheme_.weights;
  info_.inputs = scheme_.inputs;
}

const Entry* StoredWeight::try_take(const char* suffix, const EntrySource& source) {
  const Entry* entry = source.find(module_ + suffix);
  if (entry != nullptr) parts_.push_back(*entry);
  return entry;
}

const Entry& StoredWeight::take(const char* suffix, const EntrySource& source) {
  const Entry* entry = try_take(suffix, source);
  if (entry == nullptr) wrong("lacks its part ", quote(module_ + suffix));
  return *entry;
}

void StoredWeight::expect(const Entry& entry, std::string_view dtype, const Shape& shape) const {
  if (entry.dtype == dtype && entry.shape == shape) return;
  wrong("is ", name(scheme_.weights.dtype), " ", to_string(info_.shape), " by its config and parts, so ",
        quote(entry.name), " must be ", dtype, " ", to_string(shape), ", not ", entry.dtype, " ",
        to_string(entry.shape));
}

/// Writers leave out sides of 1 at the end.
void StoredWeight::expect_scales(const Entry& entry, const Shape& shape) const {
  Entry padded = entry;
  if (padded.shape.size() < 2) padded.shape.resize(2, 1);
  if (padded.shape != shape) expect(entry, entry.dtype, shape);
}

void StoredWeight::set_shape(const Shape& shape) {
  if (shape.size() != 2 || shape[0] <= 0 || shape[1] <= 0) {
    wrong("is ", to_string(shape), ", but must be a matrix that is not empty; ", kUseUnquantised);
  }
  static_cast<void>(Entry{info_.name, info_.dtype, shape}.bytes());  // Bounds the sizes.
  info_.shape = shape;
  blocks_ = {scheme_.weights.granularity.scale_rows(shape[0]), scheme_.weights.granularity.scale_cols(shape[1])};
}

Shape StoredWeight::read_shape(const Entry& entry, const EntrySource& source) const {
  if ((entry.dtype != "I64" && entry.dtype != "I32") || entry.bytes() > kMaxRank * 8) expect(entry, "I64", {2});
  return read_integers(entry, source);
}

void StoredWeight::find_codes(const EntrySource& source) {
  const auto has = [&](const char* suffix) { return source.find(module_ + suffix) != nullptr; };
  const DType dtype = scheme_.weights.dtype;
  const std::int64_t per_word = 32 / detail::packed_bits(dtype);
  if (scheme_.method == Method::gptq || scheme_.method == Method::awq) {
    form_ = scheme_.method == Method::gptq ? Form::gptq : Form::awq;
    const Entry& words = take(".qweight", source);
    set_shape(words.shape);
    const auto [high, wide] = std::pair(words.shape[0], words.shape[1]);
    set_shape(form_ == Form::gptq ? Shape{wide, high * per_word} : Shape{wide * per_word, high});
    // Only this tells of a last word that is not full.
    const Entry* groups = form_ == Form::gptq ? source.find(module_ + ".g_idx") : nullptr;
    if (groups != nullptr && groups->shape.size() == 1 && kernel::ceil_div(groups->shape[0], per_word) == high) {
      set_shape({wide, groups->shape[0]});
    }
    return expect(words, "I32", words.shape);
  }
  if (dtype != DType::fp8 && has(".weight_packed")) {
    const Entry& words = take(".weight_packed", source);
    if (!has(".scale_packed")) {
      form_ = Form::packed;
      set_shape(read_shape(take(".weight_shape", source), source));
      return expect(words, "I32", words_shape(info_.shape[0], info_.shape[1], dtype, FieldOrder::along_rows));
    }
    form_ = Form::marlin;
    set_shape(words.shape);
    const std::int64_t rows = kernel::round_up(words.shape[1] * per_word / (kMarlinCols / 2), kMarlinRows);
    set_shape({rows, words.shape[0] * kMarlinCols});
    expect(words, "I32", {words.shape[0], rows * (kMarlinCols / 2) / per_word});
    positions_ = take(".meta", source);
    return expect(positions_, "I16", {words.shape[0], 2 * rows});
  }
  if (!has(".compressed")) {
    if (!has(".weight")) {
      wrong("lacks its codes, ", quote(module_ + (has(".weight_shape") ? ".weight_packed" : ".weight")));
    }
    const Entry& codes = take(".weight", source);
    set_shape(codes.shape);
    return expect(codes, info_.dtype, info_.shape);
  }
  form_ = Form::bitmask;
  const Entry& kept = take(".compressed", source);
  set_shape(read_shape(take(".shape", source), source));
  positions_ = take(".bitmask", source);
  expect(positions_, "U8", {info_.shape[0], detail::bitmask_cols(info_.shape[1])});
  const bool is_unstructured = try_take(".row_offsets", source) != nullptr;
  expect(kept, info_.dtype, is_unstructured ? kept.shape : Shape{info_.shape[0], info_.shape[1] / 2});
}

void StoredWeight::find_scales(const EntrySource& source) {
  const bool is_inverse = scheme_.method == Method::fp8 && source.find(module_ + ".weight_scale") == nullptr;
  const bool groups_first = inputs_first() || form_ == Form::marlin;
  // Despite its name, weight_scale_inv multiplies too.
  const Entry& scales = take(inputs_first()          ? ".scales"
                             : form_ == Form::marlin ? ".scale_packed"
                             : is_inverse            ? ".weight_scale_inv"
                                                     : ".weight_scale",
                             source);
  scales_ = scales;
  const std::optional<DType> dtype = float_type(scales.dtype);
  if (!dtype && (scheme_.method != Method::fp8 || !is_power_of_two_type(scales.dtype))) {
    wrong("has scales of ", scales.dtype, ", not of F16, BF16 or F32");
  }
  scheme_.weights.scale_dtype = dtype.value_or(DType::f32);
  expect_scales(scales, groups_first ? Shape{blocks_[1], info_.shape[0]} : blocks_);
  if (groups_first && scheme_.weights.granularity.rows != 1) wrong("has scales for each row, unlike its config");
}

void StoredWeight::find_zero_points(const EntrySource& source) {
  const DType dtype = scheme_.weights.dtype;
  const char* suffix = inputs_first() ? ".qzeros" : ".weight_zero_point";
  const Entry* zeros = inputs_first() || scheme_.weights.zero_points ? &take(suffix, source) : try_take(suffix, source);
  if (zeros == nullptr) return;
  zero_points_ = *zeros;
  if (inputs_first()) return expect(*zeros, "I32", words_shape(blocks_[1], blocks_[0], dtype, FieldOrder::along_rows));
  if (zeros->dtype == "I32" && form_ == Form::packed) {
    return expect(*zeros, "I32", words_shape(blocks_[0], blocks_[1], dtype, FieldOrder::down_columns));
  }
  // Older releases stored the zeros of symmetric weights too, in any type.
  if (!scheme_.weights.zero_points) return;
  expect(*zeros, "I8", zeros->shape);
  expect_scales(*zeros, blocks_);
}

void StoredWeight::check_group_order(const EntrySource& source) {
  const Entry* entry = try_take(inputs_first() ? ".g_idx" : ".weight_g_idx", source);
  if (entry == nullptr) return;
  expect(*entry, entry->dtype == "I64" ? "I64" : "I32", {info_.shape[1]});
  const std::vector<std::int64_t> groups = read_integers(*entry, source);
  if (!inputs_first() && std::ranges::count(groups, -1) == std::ssize(groups)) return;  // Never set.
  const std::int64_t length = scheme_.weights.granularity.cols;
  for (std::int64_t col = 0; col < std::ssize(groups); ++col) {
    if (groups[col] == (length == 0 ? 0 : col / length)) continue;
    wrong("has an order of groups (", quote(entry->name), "), which halftile cannot run; ", kUseUnquantised);
  }
}

void StoredWeight::find_inputs(const EntrySource& source) {
  if (!scheme_.inputs || !scheme_.inputs->scale) return;
  InputQuantization& inputs = *scheme_.inputs;
  const bool is_renamed = scheme_.method == Method::fp8 && source.find(module_ + ".activation_scale") != nullptr;
  const Entry& scale = take(is_renamed ? ".activation_scale" : ".input_scale", source);
  const std::optional<DType> dtype = float_type(scale.dtype);
  if (!dtype) wrong("has an input scale of ", scale.dtype, ", not of F16, BF16 or F32");
  expect_scales(scale, {1, 1});
  const float value = kernel::load_float(ConstMatrixView{source.read(scale).data(), *dtype, 1, 1}, 0, 0);
  if (!std::isfinite(value) || value <= 0) wrong("has the input scale ", value, ", which must be positive and finite");
  inputs.scale = value;

  const char* suffix = ".input_zero_point";
  const Entry* zero = inputs.zero_points ? &take(suffix, source) : try_take(suffix, source);
  if (zero == nullptr) return;
  expect_scales(*zero, {1, 1});
  if (inputs.zero_points) {
    expect(*zero, "I8", zero->shape);
    inputs.zero_point = static_cast<std::int8_t>(*source.read(*zero).data());
  } else if (!is_all_zero(source.read(*zero))) {
    wrong("has an input zero point that is not 0, but its config says that inputs are symmetric");
  }
}

Tensor StoredWeight::read(const EntrySource& source) const {
  Tensor tensor{info_, {}, {}};
  read_codes(tensor, source);
  read_scales(tensor, source);
  read_zero_points(tensor, source);
  if (const char* fault = range_fault(tensor.quantized_view())) wrong("has ", fault);
  return tensor;
}

void StoredWeight::read_codes(Tensor& tensor, const EntrySource& source) const {
  Buffer stored = source.read(parts_.front());
  const auto new_codes = [&] {
    tensor.data = Buffer(info_.shape[0] * info_.shape[1]);
    return MatrixView{tensor.data.data(), scheme_.weights.dtype, info_.shape[0], info_.shape[1]};
  };
  switch (form_) {
    case Form::plain:
      tensor.data = std::move(stored);
      return;
    case Form::bitmask:
      tensor.data = expand_unstructured({info_.name, info_.dtype, info_.shape}, stored, source.read(positions_)).data;
      return;
    case Form::packed:
      return unpack_fields(stored, FieldOrder::along_rows, new_codes());
    case Form::gptq:
      return unpack_fields(stored, FieldOrder::down_columns, new_codes().transposed());
    case Form::awq:
      return unpack_fields(stored, FieldOrder::even_first, new_codes().transposed());
    case Form::marlin:
      if (unpack_marlin(stored, source.read(positions_), new_codes())) return;
      wrong("has sparsity metadata that puts two values in one column");
  }
}

void StoredWeight::read_scales(Tensor& tensor, const EntrySource& source) const {
  const Buffer stored = source.read(scales_);
  const DType dtype = scheme_.weights.scale_dtype;
  tensor.scales = Buffer(blocks_[0] * blocks_[1] * size_of(dtype));
  const MatrixView scales{tensor.scales.data(), dtype, blocks_[0], blocks_[1]};
  if (form_ == Form::marlin) return unpack_marlin_scales(stored, scales);
  if (inputs_first()) return copy_elements({stored.data(), dtype, scales.cols, scales.rows}, scales.transposed());
  if (!is_power_of_two_type(scales_.dtype))
    return copy_elements({stored.data(), dtype, scales.rows, scales.cols}, scales);
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const int exponent = std::to_integer<int>(stored.data()[i]);
    static_cast<float*>(scales.data)[i] = exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127);
  }
}

void StoredWeight::read_zero_points(Tensor& tensor, const EntrySource& source) const {
  if (!zero_points_) return;
  Buffer zeros = source.read(*zero_points_);
  if (zero_points_->dtype == "I32" && (inputs_first() || form_ == Form::packed)) {
    Buffer words = std::exchange(zeros, Buffer(blocks_[0] * blocks_[1]));
    const MatrixView view{zeros.data(), scheme_.weights.dtype, blocks_[0], blocks_[1]};
    increment(words, view.dtype, scheme_.decrement);
    if (inputs_first()) {
      unpack_fields(words, form_ == Form::awq ? FieldOrder::even_first : FieldOrder::along_rows, view.transposed());
    } else {
      unpack_fields(words, FieldOrder::down_columns, view);
    }
  }
  if (scheme_.weights.zero_points) {
    tensor.zero_points = std::move(zeros);
  } else if (!is_all_zero(zeros)) {
    wrong("has zero points that are not the middle code, but its config says that it is symmetric",
          form_ == Form::gptq ? "; one of sym and checkpoint_format is wrong" : "");
  }
}

}  // namespace halftile::checkpoint
