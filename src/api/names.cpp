// The spellings of the public enumerations.
#include <array>

#include <halftile/activation.hpp>
#include <halftile/dtype.hpp>

#include "core/fail.hpp"

namespace halftile {
namespace {

constexpr std::array kActivationNames{"none", "relu", "gelu", "gelu_tanh", "silu"};

}  // namespace

std::string_view name(DType dtype) { return detail::info_of(dtype).name; }

std::string_view name(Activation activation) { return kActivationNames.at(static_cast<std::size_t>(activation)); }

Activation find_activation(std::string_view name) {
  for (std::size_t i = 0; i < kActivationNames.size(); ++i) {
    if (name == kActivationNames[i]) return static_cast<Activation>(i);
  }
  detail::fail(Error::Kind::value, "unknown activation \"", name, "\"; use none, relu, gelu, gelu_tanh or silu");
}

}  // namespace halftile
