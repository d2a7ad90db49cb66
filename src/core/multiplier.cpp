#include "core/multiplier.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/join.hpp"

namespace halftile::detail {

bool Multiplier::has(DType element) const {
  return std::ranges::any_of(table_, [&](const KernelRow& row) {
    return row.formats.a.element == element || row.formats.b.element == element;
  });
}

bool Multiplier::has(Formats formats) const {
  return std::ranges::any_of(table_, [&](const KernelRow& row) { return row.formats.covers(formats); });
}

Support Multiplier::supports(DType element) const {
  if (has(element)) return {};
  std::string types;
  for_each_dtype([&](DType other) {
    if (has(other) && is_code(other) == is_code(element)) types += concat(types.empty() ? "" : ", ", name(other));
  });
  if (types.empty()) return {"dequantize it"};
  if (const std::size_t last = types.rfind(','); last != std::string::npos) types.replace(last, 1, " or");
  return {"convert it to " + types};
}

Support Multiplier::supports(Formats formats) const {
  if (has(formats)) return {};
  const auto [a, b] = formats;
  if (b.is_packed()) return {"only the weight can be sparse"};
  if (a.is_quantized()) {
    if (!has(a.element)) return {"this device has no kernel for that weight, so dequantize it"};
    if (!b.is_quantized()) return {"convert the activations to f16 or bf16"};
    if (a.element != b.element || b.element == DType::int4)
      return {"quantised activations must have the weight's type, int8 or fp8"};
    return {"int8 activations need a weight by row or by tensor, without zero points"};
  }
  if (!has({a, dense(a.element)})) return {"this device multiplies only dense weights of that type"};
  return {concat("give both one type",
                 a.element != DType::f32 && has({a, dense(DType::f32)}) ? ", or use f32 activations" : "")};
}

std::vector<std::string> Multiplier::kernels() const {
  std::vector<std::string> names;
  for (const KernelRow& row : table_) {
    for (const std::string_view name : {first_word(row.name), row.name}) {
      if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
    }
  }
  return names;
}

void Multiplier::fail_unknown_kernel(const Context& context) const {
  fail(Error::Kind::value, "this device has no kernel \"", context.kernel, "\"; it has ", join(kernels()));
}

}  // namespace halftile::detail
