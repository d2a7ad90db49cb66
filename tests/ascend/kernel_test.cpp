// What is particular to the Ascend kernel. The products' own suites check its results too.
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <set>

#include <halftile/kernel/targets.hpp>

#include "ascend/kernel/matmul.hpp"
#include "ascend/launch.hpp"
#include "core/fail.hpp"
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using ascend::emulated::Flag;
using ascend::emulated::Instruction;

Device ascend_device() { return find_device("emulator:ascend"); }

void check_all(const Cases& cases) {
  for (const Case& one : cases.list()) {
    Trial trial(one, {ascend_device()});
    trial.call();
    EXPECT_EQ(trial.faults(), "") << trial.describe();
    EXPECT_EQ(trial.workspace_bytes(), Trial(Case{{1, 1, 1}}, {ascend_device()}).workspace_bytes()) << trial.describe();
  }
}

/// Every order of A, B and D, in place, with a bias.
Cases in_every_order(const std::vector<Shape>& shapes) {
  return Cases()
      .shapes(shapes)
      .each(&Case::a_order, kOrders)
      .each(&Case::b_order, kOrders)
      .each(&Case::d_order, kOrders)
      .each(&Case::addend, {Addend::in_place})
      .any(&Case::bias, {Bias::per_m, Bias::per_n, Bias::scalar})
      .any(&Case::types, types_on(ascend_device()));
}

TEST(Ascend, TakesRowsLongerThanAStrideCanSayWithTheSameWorkspace) {
  check_all(in_every_order({{2, 3, 65'540}, {2, 65'540, 3}}));
}

TEST(Ascend, ReusesItsSlots) { check_all(in_every_order({{1700, 260, 20}})); }

TEST(Ascend, RefusesWhatItLacksByName) {
  const Device device = ascend_device();
  const Matrix x(device, DType::f16, 8, 8);
  Matrix y(device, DType::f16, 8, 8);
  const auto lacks = [](const std::string& what, const std::function<void()>& call) {
    return refuses(call, Error::Kind::device, {"emulator:ascend", what});
  };
  EXPECT_TRUE(lacks("2:4 weights", [&] { compress(x.view()); }));
  EXPECT_TRUE(lacks("2:4 weights", [&] { prune(x.view(), y.view()); }));
  EXPECT_TRUE(lacks("2:4 weights", [&] {
    matmul(SparseView{x.view().data, DType::f16, 8, 8, device}, x.view(), y.view());
  }));
  EXPECT_TRUE(lacks("quantised", [&] { quantize(x.view(), {DType::int8}); }));
  EXPECT_TRUE(lacks("quantised", [&] {
    linear(x.view(), QuantizedMatrixView{x.view().data, {DType::int4}, 8, 8, device}, y.view());
  }));
  EXPECT_TRUE(lacks("gelu", [&] { matmul(x.view(), x.view(), y.view(), {.activation = Activation::gelu}); }));
  EXPECT_TRUE(refuses([&] { matmul(x.view(), x.view(), y.view(), {}, {.kernel = "portable"}); }, Error::Kind::value,
                      {"\"portable\"", "cube"}));
  EXPECT_TRUE(refuses([&] { kernel::detail::run_on(device, [](kernel::Target) { return true; }); }, Error::Kind::device,
                      {"not built for emulator:ascend"}));
  EXPECT_TRUE(lacks("no Ascend card", [] { find_device("ascend:0"); }));
  EXPECT_TRUE(y.untouched());
}

TEST(Ascend, CoresTakeTurnsInTheSnakeOrder) {
  const auto tiles_of_core_one = [](std::int64_t m, std::int64_t n) {
    std::vector<float> workspace(ascend::workspace_bytes(4) / sizeof(float));
    ascend::Arguments arguments{};
    arguments.m = m;
    arguments.n = n;
    arguments.workspace = workspace.data();
    std::string text;
    const auto list = [&] {
      const ascend::TileOrder<ascend::DefaultPolicy> tiles(arguments);
      for (int turn = 0; turn < tiles.size() && ascend::get_block_idx() == 1; ++turn) {
        text += detail::concat(tiles.at(turn).row / 128, ',', tiles.at(turn).col / 256, ' ');
      }
    };
    ascend::emulated::record(4, list, [] {});
    return text;
  };
  // Tiles 1, 5, 9 and 13. In the second product M is the shorter side, though it has more tiles.
  EXPECT_EQ(tiles_of_core_one(5 * 128, 2 * 256), "1,0 2,1 4,0 ");
  EXPECT_EQ(tiles_of_core_one(4 * 128, 4 * 256), "0,1 1,2 3,0 2,3 ");
}

/// A product that can be launched on any number of cores, and changed before it runs.
struct Product {
  Product(Shape shape, Bias bias, bool has_addend)
      : a({}, DType::f16, shape.m, shape.k),
        b({}, DType::f16, shape.k, shape.n),
        x({}, DType::f16, shape.m, shape.n),
        d({}, DType::f16, shape.m, shape.n),
        problem{ConstMatrixView(a.view()), ConstMatrixView(b.view()), d.view(), {.activation = Activation::relu}} {
    for (Matrix* matrix : {&a, &b, &x}) {
      matrix->fill([](std::int64_t row, std::int64_t col) { return uniform(hash(1, row, col)) - 0.5; });
    }
    if (has_addend) problem.epilogue.addend = x.view();
    if (bias != Bias::none) {
      problem.epilogue.bias = {x.view().data, DType::f16, 1, shape.n, 0, 1};
      if (bias == Bias::scalar) problem.epilogue.bias.col_stride = 0;
    }
  }

  ascend::Launch prepare(int cube_cores) {
    workspace.resize(ascend::workspace_bytes(cube_cores));
    return ascend::prepare_launch(problem, cube_cores, workspace.data());
  }

  Matrix a, b, x, d;
  detail::Problem problem;
  std::vector<std::byte> workspace{};
};

TEST(Ascend, TheNumberOfCoresChangesNoBit) {
  Product product({1300, 520, 40}, Bias::per_n, true);
  const auto result_on = [&](int cube_cores) {
    product.d.poison();
    product.prepare(cube_cores).run();
    product.d.download();
    return product.d.bytes();
  };
  const auto alone = result_on(1);
  EXPECT_FALSE(product.d.is_poison(1299, 519));
  for (const int cube_cores : {20, 24}) EXPECT_TRUE(result_on(cube_cores) == alone) << cube_cores;
}

/// Each "file:line" of the kernel that waits.
std::vector<std::string> waiting_lines() {
  const std::regex waits(R"(\b(wait_flag|wait_flag_dev|pipe_barrier)\()");
  std::vector<std::string> lines;
  for (const auto& entry : std::filesystem::directory_iterator(HALFTILE_SOURCE_DIR "/src/ascend/kernel")) {
    std::ifstream source(entry.path());
    int number = 1;
    for (std::string line; std::getline(source, line); ++number) {
      if (std::regex_search(line, waits))
        lines.push_back(detail::concat(entry.path().filename().string(), ':', number));
    }
  }
  return lines;
}

/// Takes one line's instructions out of a launch on one cube core. With `and_their_sets`, the flags stay balanced.
void remove_waits(ascend::Launch& launch, const std::string& line, bool and_their_sets) {
  std::set<std::pair<Flag, int>> removed;  // The nth wait for a flag takes its nth set.
  const auto remove = [&](Instruction::Kind kind, const auto& is_chosen) {
    for (auto& program : launch.programs) {
      std::map<Flag, int> seen;
      std::erase_if(program, [&](const Instruction& one) {
        return one.kind == kind && is_chosen(one, std::pair(one.flag, seen[one.flag]++));
      });
    }
  };
  const auto is_on_line = [&](const Instruction& one, const auto& /*nth*/) { return detail::concat(one.site) == line; };
  remove(Instruction::Kind::barrier, is_on_line);
  remove(Instruction::Kind::wait, [&](const Instruction& one, const auto& nth) {
    if (is_on_line(one, nth)) removed.insert(nth);
    return is_on_line(one, nth);
  });
  if (and_their_sets)
    remove(Instruction::Kind::set, [&](const Instruction&, const auto& nth) { return removed.contains(nth); });
}

TEST(Ascend, EachWaitThatIsRemovedIsCaught) {
  // Between them, they reuse every stage and slot, and take every branch of the epilogue.
  std::array<Product, 3> products{Product({258, 16, 600}, Bias::scalar, true), Product({20, 16, 0}, Bias::per_n, false),
                                  Product({20, 16, 16}, Bias::none, false)};
  for (Product& product : products) product.prepare(1).run();
  const auto is_reported = [&](const std::string& line, bool and_their_sets, const std::string& phrase) {
    return std::ranges::any_of(products, [&](Product& product) -> bool {
      ascend::Launch launch = product.prepare(1);
      remove_waits(launch, line, and_their_sets);
      return refuses([&] { launch.run(); }, Error::Kind::device, {phrase, ".hpp:"});
    });
  };
  int only_drain = 0;
  for (const std::string& line : waiting_lines()) {
    EXPECT_TRUE(is_reported(line, false, "bug")) << line;
    // Counting flags would find that much. So remove the sets too: then only a race can tell.
    if (is_reported(line, true, "race in")) continue;
    EXPECT_TRUE(is_reported(line, false, "which nothing waits for")) << line << " protects nothing";
    ++only_drain;
  }
  EXPECT_GE(waiting_lines().size(), 20);
  EXPECT_EQ(only_drain, 5) << "three flags of the main loop, one of the epilogue and one between the cores";
}

}  // namespace
}  // namespace halftile::test
