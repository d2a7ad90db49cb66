// The array forms of the packed functions. On a GPU or an emulator they run the device functions.
#include <bit>
#include <cmath>

#include "support/array.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"
#include "support/oracles.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using std::uint32_t;
using std::uint64_t;
using View = const ConstArrayView&;

struct Function {
  const char* name;
  DType a;
  DType out;
  std::function<void(View, View, const packed::Accumulator&, const ArrayView&, const Context&)> call;
  std::function<uint64_t(uint64_t a, uint32_t b, uint64_t acc)> want;
};

Function dot_product(const char* name, bool is_signed, bool clamp) {
  return {name, DType::u32, is_signed ? DType::i32 : DType::u32,
          [=](View a, View b, const packed::Accumulator& acc, const ArrayView& out, const Context& context) {
            (is_signed ? packed::sdot4 : packed::udot4)(a, b, acc, out, clamp, context);
          },
          [=](uint32_t a, uint32_t b, uint32_t acc) { return oracle::dot4(a, b, acc, is_signed, clamp); }};
}

std::vector<Function> integer_functions() {
  using enum DType;
  return {{"sad", u32, u32, packed::sad_u8,
           [](uint32_t a, uint32_t b, uint32_t acc) { return acc + oracle::sad(a, b, false); }},
          {"sad_hi", u32, u32, packed::sad_hi_u8,
           [](uint32_t a, uint32_t b, uint32_t acc) { return acc + oracle::sad(a, b, false) * 65536; }},
          {"msad", u32, u32, packed::msad_u8,
           [](uint32_t a, uint32_t b, uint32_t acc) { return acc + oracle::sad(a, b, true); }},
          {"qsad", u64, u64, packed::qsad_pk_u16_u8,
           [](uint64_t a, uint32_t b, uint64_t acc) { return oracle::qsad(a, b, acc, false); }},
          {"mqsad", u64, u64, packed::mqsad_pk_u16_u8,
           [](uint64_t a, uint32_t b, uint64_t acc) { return oracle::qsad(a, b, acc, true); }},
          dot_product("udot4", false, false),
          dot_product("udot4, clamped", false, true),
          dot_product("sdot4", true, false),
          dot_product("sdot4, clamped", true, true)};
}

/// Random, or close to where a word or one of its 16-bit fields wraps, as a signed or an unsigned number.
uint64_t accumulator(std::int64_t i) {
  const uint64_t bits = hash(3, i);
  constexpr std::array<uint64_t, 5> kEdges{0, 0xffff'ffff, 0x7fff'ffff, 0x8000'0000, 0xffff'ffff'ffff'ffff};
  return bits % 6 == 5 ? bits : kEdges[bits % 6] ^ (hash(4, i) & (bits % 6 == 4 ? 0x01ff'01ff'01ff'01ff : 0x7fff));
}

/// Every half from -257 to 257 with its two neighbours, and values that are far away or no numbers.
std::vector<float> rounding_cases() {
  std::vector<float> cases{NAN, -NAN, INFINITY, -INFINITY, -0.0F, 1e-45F, 3e38F, -3e38F, 0x1p23F, 0x1p31F, 0x1p32F};
  for (int twice = -514; twice <= 514; ++twice) {
    const float half = static_cast<float>(twice) / 2;
    cases.insert(cases.end(), {half, std::nextafter(half, -1e9F), std::nextafter(half, 1e9F)});
  }
  return cases;
}

class Packed : public DeviceTest {
 protected:
  /// `arranged` says which operand is not contiguous, with 3 for the result and 4 for no accumulator.
  static void check_function(const Function& function, const Sizes& shape, const Elements& a, const Elements& b,
                             int arranged = -1, Arrangement how = Arrangement::contiguous) {
    const auto input = [&](int operand, DType dtype, const Elements& elements) {
      return InputArray(device(), dtype, shape, elements, operand == arranged ? how : Arrangement::contiguous);
    };
    const Elements acc = arranged == 4 ? Elements(a.size()) : generate(std::ssize(a), accumulator);
    const InputArray inputs[] = {input(0, function.a, a), input(1, DType::u32, b), input(2, function.out, acc)};
    const OutputArray out(device(), function.out, shape, arranged == 3 ? 1 : 0);
    function.call(inputs[0].view(), inputs[1].view(), arranged == 4 ? packed::Accumulator{} : inputs[2].view(),
                  out.view(), context());
    EXPECT_EQ(out.faults(generate(std::ssize(a), [&](std::int64_t i) { return function.want(a[i], b[i], acc[i]); })),
              "")
        << function.name << " of " << inputs[0].describe() << ", arranged " << arranged;
  }

  static Elements random(std::int64_t count, int seed) {
    return generate(count, [&](std::int64_t i) { return hash(seed, i); });
  }
};

INSTANTIATE_TEST_SUITE_P(, Packed, every_instruction_set(), testing::PrintToStringParamName());

// The other bytes are random. A window repeats its byte four times, so that each field meets every pair.
TEST_P(Packed, EveryPairOfBytesInEachPosition) {
  constexpr int kCount = 4 * 65536;
  const auto with_byte = [](std::int64_t i, int seed, uint64_t byte, uint64_t pattern) {
    return (hash(seed, i) & ~(0xff * pattern << i / 65536 * 8)) | byte * pattern << i / 65536 * 8;
  };
  const Elements b = generate(kCount, [&](std::int64_t i) { return with_byte(i, 1, i / 256 % 256, 1); });
  for (const Function& function : integer_functions()) {
    const uint64_t pattern = function.a == DType::u64 ? 0x01010101 : 1;
    check_function(function, {kCount},
                   generate(kCount, [&](std::int64_t i) { return with_byte(i, 2, i % 256, pattern); }), b);
  }
}

TEST_P(Packed, AnySizeAndLayout) {
  for (const Function& function : integer_functions()) {
    for (const Sizes& shape : {Sizes{}, Sizes{0, 3}, Sizes{7}, Sizes{2051}}) {
      check_function(function, shape, random(count_of(shape), 1), random(count_of(shape), 2));
    }
    for (int i = 0; const Arrangement how : kArrangements) {
      check_function(function, {5, 3, 41}, random(615, 1), random(615, 2), (i++ + 4) % 5, how);
    }
  }
}

// The CPU writes so large a result past its caches.
TEST_P(Packed, LargeResult) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  constexpr int kCount = (1 << 21) + 5;
  check_function(integer_functions()[3], {kCount}, random(kCount, 1), random(kCount, 2));
}

TEST_P(Packed, AccumulatesInPlace) {
  const InputArray a(device(), DType::u32, {1027}, Elements(1027, 0x01020304));
  const InputArray b(device(), DType::u32, {1027}, Elements(1027, 0x04030201));
  const OutputArray out(device(), DType::u32, {1027});
  packed::sad_u8(a.view(), b.view(), {}, out.view(), context());
  packed::udot4(a.view(), b.view(), out.view(), out.view(), false, context());
  EXPECT_EQ(out.faults(Elements(1027, 8 + 20)), "");
}

// Every f16 is a factor in each half, subnormals, Inf and NaN included.
TEST_P(Packed, Fdot2IsWithinItsBound) {
  constexpr int kCount = 65536 + 3;
  const Elements a = generate(kCount, [](std::int64_t i) { return i % 65536 | i * 40503 % 65536 << 16; });
  const Elements b = generate(kCount, [](std::int64_t i) { return hash(1, i) & 0xffffffff; });
  const Elements acc =
      generate(kCount, [](std::int64_t i) { return i % 2 * ((hash(2, i) & 0x8fffffff) | 0x38000000); });
  const OutputArray out(device(), DType::f32, {kCount});
  packed::fdot2(InputArray(device(), DType::u32, {kCount}, a).view(),
                InputArray(device(), DType::u32, {kCount}, b).view(),
                InputArray(device(), DType::f32, {kCount}, acc).view(), out.view(), context());
  const Elements results = out.download();
  for (int i = 0; i < kCount; ++i) {
    const double terms[] = {decode(DType::f32, acc[i]),
                            decode(DType::f16, a[i] & 0xffff) * decode(DType::f16, b[i] & 0xffff),
                            decode(DType::f16, a[i] >> 16) * decode(DType::f16, b[i] >> 16)};
    const double want = terms[0] + terms[1] + terms[2];
    const double got = decode(DType::f32, results[i]);
    const double bound = 0x1p-22 * (std::abs(terms[0]) + std::abs(terms[1]) + std::abs(terms[2]));
    ASSERT_TRUE(std::isnan(want)   ? std::isnan(got)
                : std::isinf(want) ? got == want
                                   : std::abs(got - want) <= bound)
        << "element " << i << " is " << got << ", not " << want;
  }
}

TEST_P(Packed, CvtPkRoundsEveryTieToEven) {
  const std::vector<float> cases = rounding_cases();
  const std::int64_t count = std::ssize(cases);
  const InputArray x(device(), DType::f32, {count},
                     generate(count, [&](std::int64_t i) { return std::bit_cast<uint32_t>(cases[i]); }));
  const Elements words = random(count, 1);
  const InputArray word(device(), DType::u32, {count}, words);
  const Elements bytes = random(count, 2);
  const InputArray byte(device(), DType::u32, {count}, bytes);
  for (int position = 0; position <= 4; ++position) {
    const OutputArray out(device(), DType::u32, {count});
    using Byte = std::variant<int, ConstArrayView>;
    packed::cvt_pk_u8_f32(x.view(), position < 4 ? Byte(position) : byte.view(), word.view(), out.view(), context());
    const auto want = [&](std::int64_t i) {
      auto parts = std::bit_cast<std::array<std::uint8_t, 4>>(static_cast<uint32_t>(words[i]));
      parts[position < 4 ? position : bytes[i] % 4] = oracle::quantize(cases[i], 1, 0);
      return std::bit_cast<uint32_t>(parts);
    };
    EXPECT_EQ(out.faults(generate(count, want)), "") << position;
  }
}

// With a scale such as 0.1, multiplying by its reciprocal would miss ties that the division meets.
TEST_P(Packed, QuantizeDividesAndRoundsBeforeItAddsTheZeroPoint) {
  const std::vector<float> cases = rounding_cases();
  const std::int64_t count = std::ssize(cases);
  int calls = 0;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const float scale : {1.0F, 0.1F, 7.0F, 1e-40F}) {
      const Elements x = generate(count, [&](std::int64_t i) { return encode(dtype, cases[i] * scale); });
      for (const int zero_point : {0, 1, 128, 255}) {
        const InputArray input(device(), dtype, {count}, x, kArrangements[++calls % kArrangements.size()]);
        const OutputArray out(device(), DType::u8, {count}, calls % 5 == 0 ? 1 : 0);
        quantize_u8(input.view(), out.view(), scale, zero_point, context());
        const auto want = [&](std::int64_t i) { return oracle::quantize(decode(dtype, x[i]), scale, zero_point); };
        EXPECT_EQ(out.faults(generate(count, want)), "") << input.describe() << ", " << scale << ", " << zero_point;
      }
    }
  }
}

TEST_P(Packed, ErrorsNameTheirCause) {
  const InputArray words(device(), DType::u32, {2, 3}, Elements(6));
  const InputArray others(device(), DType::u32, {6}, Elements(6));
  const InputArray floats(device(), DType::f32, {2, 3}, Elements(6));
  const OutputArray result(device(), DType::u32, {2, 3});
  const OutputArray bytes(device(), DType::u8, {2, 3});
  View a = words.view();
  View x = floats.view();
  const ArrayView& out = result.view();
  const ConstArrayView transposed{out.data, DType::u32, {2, 3}, {1, 2}, device()};
  EXPECT_TRUE(refuses([&] { packed::sad_u8(a, others.view(), {}, out); }, Error::Kind::value, {"b ", "(2, 3)", "(6)"}));
  EXPECT_TRUE(
      refuses([&] { packed::sad_u8(others.view(), others.view(), {}, out); }, Error::Kind::value, {"out", "(6)"}));
  EXPECT_TRUE(refuses([&] { packed::msad_u8(a, a, x, out); }, Error::Kind::type, {"acc", "u32", "f32"}));
  EXPECT_TRUE(refuses([&] { packed::qsad_pk_u16_u8(a, a, {}, out); }, Error::Kind::type, {"window", "u64"}));
  EXPECT_TRUE(refuses([&] { packed::sdot4(a, a, {}, out); }, Error::Kind::type, {"out", "i32"}));
  EXPECT_TRUE(refuses([&] { packed::udot4(a, a, transposed, out); }, Error::Kind::value, {"out overlaps acc"}));
  EXPECT_TRUE(refuses([&] { packed::cvt_pk_u8_f32(x, 4, {}, out); }, Error::Kind::value, {"byte", "4"}));
  EXPECT_TRUE(refuses([&] { quantize_u8(a, bytes.view()); }, Error::Kind::type, {"x ", "u32"}));
  EXPECT_TRUE(refuses([&] { quantize_u8(x, bytes.view(), 0); }, Error::Kind::value, {"scale"}));
  EXPECT_TRUE(refuses([&] { quantize_u8(x, bytes.view(), NAN); }, Error::Kind::value, {"scale"}));
  EXPECT_TRUE(refuses([&] { quantize_u8(x, bytes.view(), 1, 256); }, Error::Kind::value, {"zero_point", "256"}));
  EXPECT_TRUE(result.untouched() && bytes.untouched());
}

}  // namespace
}  // namespace halftile::test
