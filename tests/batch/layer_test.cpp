// Layers with experts and gates, in every format. Small integers and scales that are powers of two make every result
// exact.
#include <algorithm>
#include <numeric>

#include "api/find_backend.hpp"
#include "batch/members.hpp"
#include "core/fail.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"
#include "support/scales.hpp"

namespace halftile::test {
namespace {

using detail::Formats;
using Ends = std::vector<std::int32_t>;

constexpr Formats kF16{detail::dense(DType::f16), detail::dense(DType::f16)};

/// Hopper's kernel takes only results of 16 bits with aligned rows.
enum class Lines : std::uint8_t { any, aligned };

/// Codes with their scales.
struct Codes {
  Codes(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format, std::uint64_t seed)
      : codes(device, format.dtype, rows, cols), scales(device, rows, cols, format) {
    const RandomCodes random{format, seed, Data::integers};
    codes.fill([&](std::int64_t row, std::int64_t col) { return random.code(row, col); });
    random.fill(scales);
  }

  [[nodiscard]] QuantizedView view() const { return scales.with(codes.view()); }
  [[nodiscard]] double at(std::int64_t row, std::int64_t col) const {
    return (codes.at(row, col) - scales.zero_point_at(row, col)) * scales.factor_at(row, col);
  }

  Matrix codes;
  Scales scales;
};

using Row = std::vector<double>;

std::vector<Row> rows_of(std::int64_t rows, std::int64_t cols, const Matrix::Function<double>& at) {
  std::vector<Row> values(rows, Row(cols));
  for (std::int64_t i = 0; i < rows * cols; ++i) values[i / cols][i % cols] = at(i / cols, i % cols);
  return values;
}

/// A layer's input, as floats or as codes.
class Tokens {
 public:
  Tokens(Device device, DType dtype, Shape shape, std::uint64_t seed, Lines lines) {
    if (detail::is_code(dtype)) {
      const bool is_odd = hash(seed, 4) % 2 == 0;
      const Granularity granularity = dtype == DType::fp8 && is_odd ? Granularity::group(128) : Granularity::row();
      const Codes& codes =
          codes_.emplace(device, shape.n, shape.k,
                         QuantizedFormat{dtype, granularity, DType::f32, dtype == DType::int8 && is_odd}, seed + 7);
      view_ = codes.view();
      values_ = rows_of(shape.n, shape.k, [&](auto row, auto col) { return codes.at(row, col); });
      return;
    }
    const bool is_any = lines == Lines::any;
    const Members& floats = floats_.emplace(device, dtype, 1, shape.n, shape.k, seed + 7,
                                            is_any ? pick(kOrders, seed, 5) : Order::row_major,
                                            is_any ? pick(mostly_padded(kInputSpacings), seed, 6) : Spacing::padded);
    view_ = std::get<ConstMatrixView>(floats.stack().first);
    values_ = rows_of(shape.n, shape.k, [&](auto row, auto col) { return floats.at(0, row, col); });
  }

  [[nodiscard]] const Activations& view() const { return view_; }
  [[nodiscard]] double dot(std::int64_t token, const Row& weights) const {
    return std::inner_product(weights.begin(), weights.end(), values_[token].begin(), 0.0);
  }

 private:
  std::optional<Codes> codes_;
  std::optional<Members> floats_;
  Activations view_;
  std::vector<Row> values_;
};

/// A stack of weights in one of a table's formats.
class Experts {
 public:
  /// Two stacks with the same `form` have the same granularity and strides.
  Experts(Device device, Formats formats, std::int64_t count, Shape shape, std::uint64_t form, std::uint64_t seed,
          Lines lines) {
    const bool sparse = formats.a.sparsity == detail::Sparsity::two_of_four;
    if (!formats.a.is_quantized()) {
      const Spacing spacing = lines == Lines::any && hash(form, 0) % 3 == 2 ? Spacing::odd_stride : Spacing::padded;
      floats_.emplace(device, formats.a.element, count, shape.m, shape.k, seed,
                      sparse ? Order::row_major : pick(kOrders, form, 1), spacing, sparse);
      stack_ = sparse ? packed_.emplace(floats_->compressed()).view() : floats_->stack();
      for (std::int64_t i = 0; i < count; ++i)
        values_.push_back(rows_of(shape.m, shape.k, [&](auto row, auto col) { return floats_->at(i, row, col); }));
      return;
    }
    QuantizedFormat format{formats.a.element, Granularity::row(), DType::f32, false, sparse};
    if (formats.a.scaling == detail::Scaling::groups && hash(form, 2) % 3 != 0) {
      const bool is_fp8 = format.dtype == DType::fp8;
      format.granularity = is_fp8 ? Granularity{128, 128} : Granularity::group(pick<int>({32, 128, 128}, form, 11));
      format.zero_points = !is_fp8 && hash(form, 3) % 2 == 0;
      if (!formats.b.is_quantized() && hash(form, 12) % 3 != 0) format.scale_dtype = formats.b.element;
    }
    std::vector<QuantizedView> views;
    codes_.reserve(count);
    views.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) {
      const Codes& codes = codes_.emplace_back(device, shape.m, shape.k, format, 100 * seed + i);
      views.push_back(codes.view());
      values_.push_back(rows_of(shape.m, shape.k, [&](auto row, auto col) { return codes.at(row, col); }));
    }
    stack_ = packed_.emplace(prepack(views, sparse)).view();
  }

  [[nodiscard]] StackView stack() const { return stack_; }
  [[nodiscard]] const Row& row(std::int64_t expert, std::int64_t row) const { return values_[expert][row]; }

 private:
  std::vector<std::vector<Row>> values_;
  std::optional<Members> floats_;
  std::vector<Codes> codes_;
  std::optional<PackedStack> packed_;
  StackView stack_;
};

struct Offsets {
  Offsets(Device device, const Ends& ends) : memory(4 * ends.size(), device) { set(ends); }

  void set(const Ends& ends) { memory.copy_from(std::as_bytes(std::span(ends))); }
  [[nodiscard]] ConstArrayView view() const {
    return {memory.data(), DType::i32, {static_cast<std::int64_t>(memory.size() / 4)}, {}, memory.device()};
  }

  Buffer memory;
};

/// -1 past the last group. A row belongs to the first expert that ends after it.
std::int64_t expert_of(std::int64_t row, const Ends& ends) {
  const auto found = std::ranges::find_if(ends, [&](std::int32_t end) { return row < end; });
  return found == ends.end() ? -1 : found - ends.begin();
}

class Layers : public DeviceTest {
 protected:
  static std::vector<Formats> formats() {
    std::vector<Formats> list;
    for (const detail::KernelRow& row : detail::backend(device()).multiplier->table()) {
      const auto is_same = [&](Formats other) { return other.covers(row.formats); };
      const bool is_layer = size_of(row.formats.a.element) <= size_of(row.formats.b.element);
      if (is_layer && std::ranges::none_of(list, is_same)) list.push_back(row.formats);
    }
    return list;
  }

  /// Without ends, there is one weight and no offsets. The rest is random.
  static std::string faults_of(Formats formats, Shape shape, const Ends& ends, bool is_gated, std::uint64_t seed,
                               Lines lines = Lines::any) {
    const bool is_aligned = lines == Lines::aligned;
    const std::int64_t count = std::max<std::int64_t>(std::ssize(ends), 1);
    const Experts gate(device(), formats, count, shape, seed, seed, lines);
    const Experts up(device(), formats, count, shape, seed, seed + 50, lines);
    const Tokens x(device(), formats.b.element, shape, seed, lines);
    const DType narrow =
        !formats.b.is_quantized() ? formats.b.element : pick<DType>({DType::f16, DType::bf16}, seed, 13);
    const DType result = !is_aligned && hash(seed, 7) % 2 == 0 ? DType::f32 : narrow;
    Matrix y(device(), result, shape.n, shape.m, is_aligned ? Order::row_major : pick(kOrders, seed, 8),
             is_aligned ? Spacing::padded : pick(mostly_padded(kOutputSpacings), seed, 9));
    const Members bias(device(), result, 1, count, shape.m, seed + 8);
    const Members addend(device(), result, 1, shape.n, shape.m, seed + 9);
    Epilogue epilogue{.activation = pick<Activation>({Activation::relu, Activation::none}, seed, 14), .alpha = 0.5};
    if (hash(seed, 10) % 2 == 0) epilogue.bias = std::get<ConstMatrixView>(bias.stack().first);
    if (hash(seed, 15) % (is_gated ? 8 : 3) == 0) epilogue.addend = std::get<ConstMatrixView>(addend.stack().first);
    const Offsets offsets(device(), ends);
    Layer layer{gate.stack()};
    if (is_gated) layer.up = up.stack();
    if (!ends.empty()) layer.offsets = offsets.view();

    std::vector<double> wanted(shape.n * shape.m);
    for (std::int64_t i = 0; i < std::ssize(wanted); ++i) {
      const std::int64_t token = i / shape.m;
      const std::int64_t row = i % shape.m;
      const std::int64_t expert = ends.empty() ? 0 : expert_of(token, ends);
      if (expert < 0) continue;
      double value = x.dot(token, gate.row(expert, row)) / 2;
      if (epilogue.addend) value += addend.at(0, token, row);
      if (epilogue.bias) value += bias.at(0, expert, row);
      value = activate(epilogue.activation, value);
      wanted[i] = round_to(result, is_gated ? static_cast<float>(value * x.dot(token, up.row(expert, row))) : value);
    }
    const auto want = [&](std::int64_t token, std::int64_t row) { return wanted[token * shape.m + row]; };

    const detail::Problem problem = detail::make_problem(x.view(), layer, y.view(), epilogue, {});
    const bool suits_hopper = is_aligned && context().kernel == "hopper" && !(is_gated && epilogue.addend);
    if (suits_hopper && !detail::kernel_for(problem, {}).starts_with("hopper"))
      return "It fell to the portable kernel.";
    for (const std::string& kernel : configurations_of(problem, context())) {
      Context call{.threads = 3, .kernel = kernel};
      const std::size_t scratch = workspace_bytes(x.view(), layer, y.view(), epilogue, call);
      const RawMemory workspace(device(), seed % 4 == 0 ? scratch : 0, 1);
      if (seed % 4 == 0) call.workspace = workspace.span();
      watch(kernel);
      y.poison();
      linear(x.view(), layer, y.view(), epilogue, call);
      std::string faults = y.faults(want) + (workspace.guards_intact() ? "" : "Writes outside the workspace. ");
      if (faults.empty() && is_aligned && on_gpu() && scratch == 0) {
        y.poison();
        run_on_a_small_chip(problem, kernel);
        faults = y.faults(want);
      }
      if (!faults.empty())
        return detail::concat(faults, name(formats.a.element), " x ", name(formats.b.element), " seed ", seed, " on ",
                              kernel);
    }
    return "";
  }
};

INSTANTIATE_TEST_SUITE_P(, Layers, every_kernel(), testing::PrintToStringParamName());

TEST_P(Layers, GroupsInEveryFormat) {
  std::uint64_t seed = 0;
  for (const Formats each : formats()) {
    ++seed;
    EXPECT_EQ(faults_of(each, {seed % 2 == 0 ? 70 : 136, 14, 136}, {3, 3, 12}, false, seed), "");
  }
}

TEST_P(Layers, AGateInEveryFormat) {
  std::uint64_t seed = 100;
  for (const Formats each : formats()) {
    ++seed;
    EXPECT_EQ(faults_of(each, {70, 9, 136}, seed % 2 == 0 ? Ends{} : Ends{2, 8}, true, seed), "");
  }
}

// A group takes several tiles on a GPU, and other kernels on the CPU.
TEST_P(Layers, ManyTokensInEveryFormat) {
  std::uint64_t seed = 200;
  for (const Formats each : formats()) {
    ++seed;
    EXPECT_EQ(faults_of(each, {24, 200, 40}, {131, 195}, seed % 2 == 0, seed), "");
  }
}

// The groups end at every kind of place in a box and in a tile. K is three deep steps, or just one step.
TEST_P(Layers, AlignedGroupsInEveryFormat) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has other kernels for these";
  std::uint64_t seed = 400;
  for (const Formats each : formats()) {
    for (const std::int64_t k : {576, 48})
      EXPECT_EQ(faults_of(each, {328, 700, k}, {1, 1, 18, 82, 211, 469, 690}, false, ++seed, Lines::aligned), "");
    EXPECT_EQ(faults_of(each, {72, 9, 1040}, {1, 3, 9}, false, ++seed, Lines::aligned), "");
  }
}

TEST_P(Layers, AlignedGatesInEveryFormat) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has other kernels for these";
  std::uint64_t seed = 600;
  for (const Formats each : formats()) {
    EXPECT_EQ(faults_of(each, {200, 700, 336}, {1, 1, 18, 82, 211, 469, 690}, true, ++seed, Lines::aligned), "");
    EXPECT_EQ(faults_of(each, {328, 500, 48}, {}, true, ++seed, Lines::aligned), "");
    EXPECT_EQ(faults_of(each, {520, 1, 528}, {}, true, ++seed, Lines::aligned), "");
  }
}

// Few tiles and a long K, so that blocks split it. The last tile has 8 of its 64 rows.
TEST_P(Layers, AlignedGatesOfFewTokensInEveryFormat) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has other kernels for these";
  std::uint64_t seed = 1000;
  for (const Formats each : formats()) {
    for (const std::int64_t tokens : {3, 29, 64, 150})
      EXPECT_EQ(faults_of(each, {264, tokens, 1296}, {}, true, ++seed, Lines::aligned), "");
    EXPECT_EQ(faults_of(each, {8, 17, 48}, {}, true, ++seed, Lines::aligned), "");
  }
}

// A warp walks 32 groups at a time. The second time, some offsets fall, and one passes the end.
TEST_P(Layers, ManyGroups) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  for (std::uint64_t seed = 800; seed < 808; ++seed) {
    Ends ends(pick<int>({31, 32, 33, 97, 300}, seed, 0));
    for (std::size_t i = 0; i < ends.size(); ++i) ends[i] = i / 32 == 1 ? 0 : pick<int>({0, 0, 1, 2, 5, 40}, seed, i);
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    const Shape shape{136, ends.back() + 3, 72};
    EXPECT_EQ(faults_of(kF16, shape, ends, seed % 2 == 0, seed, Lines::aligned), "");
    for (std::size_t i = 0; i < ends.size(); i += 1 + hash(seed, i) % 5) ends[i] -= 50;
    ends.end()[-3] = INT32_MAX;
    EXPECT_EQ(faults_of(kF16, shape, ends, seed % 2 == 1, seed, Lines::aligned), "");
  }
}

TEST_P(Layers, AGateOfSeveralBlocksAlongEachSide) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  EXPECT_EQ(faults_of(kF16, {300, 3, 2200}, {}, true, 1), "");
  EXPECT_EQ(faults_of(kF16, {130, 600, 70}, {}, true, 2), "");
  EXPECT_EQ(faults_of(kF16, {8, 70, 1100}, {}, true, 3), "");
}

TEST_P(Layers, WrongOffsetsStayInBounds) {
  std::uint64_t seed = 300;
  for (const Ends& ends :
       {Ends{0, 0, 0}, Ends{9, 4, 20}, Ends{-5, 7, INT32_MIN}, Ends{5, INT32_MAX, 8}, Ends{20}, Ends{1, 2, 3, 4}}) {
    for (const Lines lines : {Lines::any, Lines::aligned})
      EXPECT_EQ(faults_of(kF16, {16, 20, 24}, ends, seed % 2 == 0, seed, lines), "") << testing::PrintToString(ends);
    ++seed;
  }
}

TEST_P(Layers, EmptySides) {
  for (const Formats each : {kF16, formats().back()}) {
    for (const Shape shape : {Shape{9, 5, 0}, Shape{0, 5, 8}, Shape{9, 0, 8}})
      EXPECT_EQ(faults_of(each, shape, {2, 4}, true, 1), "");
  }
}

TEST_P(Layers, OneBusyExpertOfManyEqualsLinear) {
  Ends ends(128);
  ends.back() = 40;
  EXPECT_EQ(faults_of(kF16, {16, 40, 16}, ends, false, 1, Lines::aligned), "");
}

TEST_P(Layers, AReplayReadsNewOffsetsAndClearsTheRowsPastThem) {
  Matrix x(device(), DType::f16, 8, 16);
  x.fill([](std::int64_t, std::int64_t) { return 1; });
  Matrix weights(device(), DType::f16, 3 * 8, 16);
  weights.fill([](std::int64_t row, std::int64_t) { return row / 8 + 1; });
  ConstMatrixView first = weights.view();
  first.rows = 8;
  Matrix y(device(), DType::f16, 8, 8);
  Offsets offsets(device(), {3, 3, 5});
  const detail::Replay replay = detail::backend(device()).runtime->record([&](void* stream) {
    grouped_linear(x.view(), {first, 3, 8 * 2 * first.row_stride}, offsets.view(), y.view(), {},
                   {.stream = stream, .kernel = context().kernel});
  });
  replay(1);
  EXPECT_EQ(y.faults([](std::int64_t row, std::int64_t) { return row < 3 ? 16 : row < 5 ? 48 : 0; }), "");
  offsets.set({0, 7, 8});
  replay(1);
  EXPECT_EQ(y.faults([](std::int64_t row, std::int64_t) { return row < 7 ? 32 : 48; }), "");
}

// In f16 the gate's 65536 would be infinite, and the product 64 is not.
TEST_P(Layers, AGateIsRoundedOnce) {
  const auto filled = [](double value) {
    Matrix matrix(device(), DType::f16, 8, 16);
    matrix.fill([&](std::int64_t, std::int64_t) { return value; });
    return matrix;
  };
  Matrix y(device(), DType::f16, 8, 8);
  gated_linear(filled(2).view(), filled(2048).view(), filled(0x1p-15).view(), y.view(), Activation::silu, context());
  EXPECT_EQ(y.faults([](std::int64_t, std::int64_t) { return 64; }), "");
}

TEST(LayerCall, WrongArgumentsAreNamed) {
  using enum Error::Kind;
  const Members x({}, DType::f16, 1, 4, 8, 1);
  const Members weights({}, DType::f16, 2, 6, 8, 2, Order::row_major, Spacing::padded, true);
  const StackView two = weights.stack();
  const PackedStack sparse = weights.compressed();
  const Offsets offsets({}, {1, 4});
  Matrix y({}, DType::f16, 4, 6);
  const auto says = [&](const Layer& layer, Error::Kind kind, const std::string& phrase,
                        const Epilogue& epilogue = {}) {
    return refuses([&] { linear(std::get<ConstMatrixView>(x.stack().first), layer, y.view(), epilogue); }, kind,
                   {phrase});
  };
  const auto offsets_as = [&](DType dtype, std::int64_t count) {
    return ConstArrayView{offsets.view().data, dtype, {count}};
  };
  EXPECT_TRUE(says({two}, value, "needs offsets"));
  EXPECT_TRUE(says({two, {}, offsets_as(DType::i32, 1)}, value, "offsets must have the shape (2)"));
  EXPECT_TRUE(says({two, {}, offsets_as(DType::f32, 2)}, type, "offsets"));
  EXPECT_TRUE(says({two, {}, ConstArrayView{y.view().data, DType::i32, {2}}}, value, "y overlaps offsets"));
  EXPECT_TRUE(says({{two.first, 0}, {}, offsets_as(DType::i32, 0)}, value, "at least one weight"));
  EXPECT_TRUE(says({{sparse.view().first, 2, 8}, {}, offsets.view()}, value, "multiple of 16"));
  StackView misplaced = two;
  std::get<ConstMatrixView>(misplaced.first).device = find_device("emulator:sm80");
  EXPECT_TRUE(says({misplaced, {}, offsets.view()}, value, "weights is on emulator:sm80"));
  EXPECT_TRUE(says({two, sparse.view(), offsets.view()}, type, "one format"));
  EXPECT_TRUE(says({two, StackView{two.first}, offsets.view()}, value, "up has 1"));
  EXPECT_TRUE(says({{two.first}, Members({}, DType::f16, 1, 5, 8, 1).stack()}, value, "up is 5x8"));
  EXPECT_TRUE(
      says({{two.first}, Members({}, DType::f16, 1, 6, 8, 1, Order::col_major).stack()}, value, "same strides"));
  EXPECT_TRUE(
      says({two, {}, offsets.view()}, value, "bias must be 1x6 or 2x6", {.bias = Matrix({}, DType::f16, 4, 6).view()}));
  EXPECT_TRUE(y.untouched());
  EXPECT_TRUE(refuses([] { return Members({}, DType::f16, 2, 8, 64, 1).compressed(); }, value,
                      {"weight 0 of the stack", "not 2:4"}));
}

TEST(LayerCall, AStackIsSparseOnlyIfEveryWeightIs) {
  const Codes sparse({}, 16, 64, {DType::int4, {}, DType::f32, false, true}, 1);
  const Codes dense({}, 16, 64, {DType::int4}, 2);
  const auto is_sparse = [](const std::vector<QuantizedView>& weights) {
    return std::get<QuantizedMatrixView>(prepack(weights).view().first).format.sparse;
  };
  EXPECT_TRUE(is_sparse({sparse.view(), sparse.view()}));
  EXPECT_FALSE(is_sparse({sparse.view(), dense.view()}));
  const Codes grouped({}, 16, 64, {DType::int4, Granularity::group(32)}, 3);
  EXPECT_TRUE(refuses(
      [&] {
        is_sparse({dense.view(), grouped.view()});
      },
      Error::Kind::value, {"weight 1", "granularity"}));
}

}  // namespace
}  // namespace halftile::test
