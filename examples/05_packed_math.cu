// Each packed function three ways, which must agree: on the host, in a kernel of one's own, and in its array form.
#include <cstdint>
#include <type_traits>
#include <vector>

#include <halftile/kernel/arch/packed.hpp>
#include <halftile/kernel/arch/simt.hpp>
#include <halftile/kernel/element.hpp>
#include <halftile/packed.hpp>

#include "arrays.hpp"

using namespace halftile;
using std::int32_t;
using std::uint32_t;
using std::uint64_t;

namespace {

template <class A, class Result, Result (*kFunction)(A, uint32_t, Result)>
struct Apply {
  static constexpr int kThreads = 256;

  const A* a;
  const uint32_t* b;
  const Result* acc;
  Result* out;
  std::int64_t count;

  HALFTILE_DEVICE void operator()() const {
    const std::int64_t i = std::int64_t{kernel::block_index()} * kThreads + kernel::thread_index();
    if (i < count) out[i] = kFunction(a[i], b[i], acc[i]);
  }
};

HALFTILE_HOST_DEVICE uint32_t clamped_udot4(uint32_t a, uint32_t b, uint32_t acc) {
  return kernel::udot4(a, b, acc, true);
}
HALFTILE_HOST_DEVICE int32_t clamped_sdot4(uint32_t a, uint32_t b, int32_t acc) {
  return kernel::sdot4(a, b, acc, true);
}

template <class T>
constexpr DType kDType = std::is_same_v<T, float>     ? DType::f32
                         : std::is_same_v<T, int32_t> ? DType::i32
                         : sizeof(T) == 8             ? DType::u64
                                                      : DType::u32;

/// Floats are halves from -64 to 447.5. With `exact_pairs`, words hold two f16 of four bits each, so that no sum
/// rounds.
template <class T>
std::vector<T> random_values(std::int64_t count, uint64_t state, bool exact_pairs) {
  std::vector<T> values(count);
  for (T& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const uint64_t bits = state ^ state >> 32;
    value = static_cast<T>(exact_pairs ? (bits & 0x83808380) | 0x40004000 : bits);
    if constexpr (std::is_same_v<T, float>) value = static_cast<float>(bits % 1024) / 2 - 64;
  }
  return values;
}

template <class A, class Result, Result (*kFunction)(A, uint32_t, Result), class ArrayForm>
void try_function(const std::string& name, Device device, std::int64_t count, const ArrayForm& array_form) {
  constexpr bool kPairs = std::is_same_v<Result, float>;
  const auto host_a = random_values<A>(count, 1, kPairs);
  const auto host_b = random_values<uint32_t>(count, 2, kPairs);
  const auto host_acc = random_values<Result>(count, 3, kPairs);
  std::vector<Result> want(count);
  for (std::int64_t i = 0; i < count; ++i) want[i] = kFunction(host_a[i], host_b[i], host_acc[i]);

  example::DeviceVector a(host_a, device);
  example::DeviceVector b(host_b, device);
  example::DeviceVector acc(host_acc, device);
  example::DeviceVector own(std::vector<Result>(count), device);
  const Apply<A, Result, kFunction> apply{a.data(), b.data(), acc.data(), own.data(), count};
  kernel::launch(apply, {static_cast<int>(kernel::ceil_div(count, apply.kThreads))});
  own.check(name + " in a kernel", want);

  example::DeviceVector out(std::vector<Result>(count), device);
  const auto view = [&]<class T>(T* data) { return ArrayView{data, kDType<T>, {count}, device}; };
  const auto call = [&] {
    array_form(view(a.data()), ConstArrayView(view(b.data())), view(acc.data()), view(out.data()), Context{});
  };
  call();
  out.check(name + " on arrays", want);
  example::report_bandwidth(name, device, static_cast<double>(count * (sizeof(A) + 4 + 2 * sizeof(Result))), call);
}

}  // namespace

template <>
void example::run_on_arrays<kernel::kTarget>(Device device, std::int64_t count) {
  const auto clamped = [](auto dot) {
    return [dot](const ArrayView& a, const ConstArrayView& b, const ArrayView& acc, const ArrayView& out,
                 const Context& context) { dot(a, b, acc, out, true, context); };
  };
  try_function<uint32_t, uint32_t, kernel::sad_u8>("sad_u8", device, count, packed::sad_u8);
  try_function<uint32_t, uint32_t, kernel::sad_hi_u8>("sad_hi_u8", device, count, packed::sad_hi_u8);
  try_function<uint32_t, uint32_t, kernel::msad_u8>("msad_u8", device, count, packed::msad_u8);
  try_function<uint64_t, uint64_t, kernel::qsad_pk_u16_u8>("qsad_pk_u16_u8", device, count, packed::qsad_pk_u16_u8);
  try_function<uint64_t, uint64_t, kernel::mqsad_pk_u16_u8>("mqsad_pk_u16_u8", device, count, packed::mqsad_pk_u16_u8);
  try_function<uint32_t, uint32_t, clamped_udot4>("udot4, clamped", device, count, clamped(packed::udot4));
  try_function<uint32_t, int32_t, clamped_sdot4>("sdot4, clamped", device, count, clamped(packed::sdot4));
  try_function<uint32_t, float, kernel::fdot2>("fdot2", device, count, packed::fdot2);
  try_function<float, uint32_t, kernel::cvt_pk_u8_f32>("cvt_pk_u8_f32", device, count, packed::cvt_pk_u8_f32);
}
