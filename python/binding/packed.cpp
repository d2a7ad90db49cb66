#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "call.hpp"

namespace halftile::python {
namespace {

using packed::Accumulator;

Accumulator optional_input(const Call& call, nb::handle lent, const char* name) {
  if (lent.is_none()) return {};
  return call.input(Array(lent, name));
}

/// `flags` is `clamp`, for the functions that have it.
template <class... Flags, class Function>
void bind_accumulating(nb::module_& module, const char* name, const char* first, Function function) {
  const auto bound = [=](nb::handle a, nb::handle b, nb::handle acc, nb::handle out, DeviceName device,
                         Flags... flags) {
    const Array array(a, first);
    const Call call(array, device);
    const ConstArrayView left = call.input(array);
    const ConstArrayView right = call.input(Array(b, "b"));
    const Accumulator start = optional_input(call, acc, "acc");
    const ArrayView result = call.result(out);
    call.run([&](const Context& context) { function(left, right, start, result, flags..., context); });
  };
  module.def(name, bound, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
             (static_cast<void>(Flags()), nb::arg())...);
}

void convert_into_words(nb::handle x, nb::handle byte, nb::handle word, nb::handle out, DeviceName device) {
  using Position = std::variant<int, ConstArrayView>;
  const Array array(x, "x");
  const Call call(array, device);
  const ConstArrayView input = call.input(array);
  const Position position =
      nb::isinstance<nb::int_>(byte) ? Position(nb::cast<int>(byte)) : Position(call.input(Array(byte, "byte")));
  const Accumulator start = optional_input(call, word, "word");
  const ArrayView result = call.result(out);
  call.run([&](const Context& context) { packed::cvt_pk_u8_f32(input, position, start, result, context); });
}

void quantize_array(nb::handle x, nb::handle out, float scale, int zero_point, DeviceName device) {
  const Array array(x, "x");
  const Call call(array, device);
  const ConstArrayView input = call.input(array);
  const ArrayView result = call.result(out);
  call.run([&](const Context& context) { quantize_u8(input, result, scale, zero_point, context); });
}

void match_images(nb::handle current, nb::handle reference, nb::handle offsets, nb::handle costs, int block, int radius,
                  bool masked, DeviceName device) {
  const Array array(current, "current");
  const Call call(array, device);
  const MatrixView images[] = {call.matrix(array), call.matrix(reference, "reference")};
  const ArrayView results[] = {call.result(offsets), call.result(costs)};
  call.run([&](const Context& context) {
    match_blocks(images[0], images[1], results[0], results[1], {block, radius, masked}, context);
  });
}

}  // namespace

void bind_packed_math(nb::module_& module) {
  using namespace nb::literals;
  bind_accumulating(module, "sad_u8", "a", packed::sad_u8);
  bind_accumulating(module, "sad_hi_u8", "a", packed::sad_hi_u8);
  bind_accumulating(module, "msad_u8", "a", packed::msad_u8);
  bind_accumulating(module, "qsad_pk_u16_u8", "window", packed::qsad_pk_u16_u8);
  bind_accumulating(module, "mqsad_pk_u16_u8", "window", packed::mqsad_pk_u16_u8);
  bind_accumulating(module, "fdot2", "a", packed::fdot2);
  bind_accumulating<bool>(module, "udot4", "a", packed::udot4);
  bind_accumulating<bool>(module, "sdot4", "a", packed::sdot4);
  module.def("cvt_pk_u8_f32", convert_into_words, "x"_a, "byte"_a, "word"_a.none(), "out"_a, "device"_a.none());
  module.def("quantize_u8", quantize_array, "x"_a, "out"_a, "scale"_a, "zero_point"_a, "device"_a.none());
  module.def("match_blocks", match_images, "current"_a, "reference"_a, "offsets"_a, "costs"_a, "block"_a, "radius"_a,
             "masked"_a, "device"_a.none());
}

}  // namespace halftile::python
