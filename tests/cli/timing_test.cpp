// devices, matmul and bench, and the usage of all commands.
#include <algorithm>
#include <limits>
#include <map>

#include <nlohmann/json.hpp>

#include "measure/quantized.hpp"
#include "measure/timing.hpp"
#include "support/command.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

TEST(Usage, HelpSucceedsAndWrongUsageGivesTwo) {
  const Scratch scratch;
  for (const std::string command : {"devices", "matmul", "inspect", "quantize", "compress", "decompress", "bench"}) {
    EXPECT_TRUE(ends_with(run_command(scratch, "--help"), 0, {command}));
    EXPECT_TRUE(ends_with(run_command(scratch, command + " --help"), 0, {"halftile " + command, "--json"}));
  }
  const std::vector<Names> wrong{{"", "Usage"},
                                 {"multiply", "unknown command multiply"},
                                 {"matmul 1 1", "K"},
                                 {"matmul 1 1 1.5", "1.5"},
                                 {"matmul 1 1 99999999999999999999", "whole number"},
                                 {"matmul 1 1 1 --dtype f64", "f64"},
                                 {"matmul 1 1 1 --activation tanh", "tanh"},
                                 {"matmul 1 1 1 --weights int3", "int3"},
                                 {"matmul 1 1 1 --weights int4 --activations int4", "int4"},
                                 {"matmul 1 1 1 --activations fp8", "--weights"},
                                 {"matmul 1 1 1 --weights int4 --activations int8", "--weights int8"},
                                 {"bench m --formats int4,int2", "int2"},
                                 {"bench m --tokens 1,0", "at least 1"},
                                 {"compress a b --prun", "--prun"}};
  for (const Names& usage : wrong) EXPECT_TRUE(ends_with(run_command(scratch, usage[0]), 2, {usage[1]}));
}

TEST(Usage, FailuresGiveOne) {
  const Scratch scratch;
  EXPECT_TRUE(ends_with(run_command(scratch, "matmul 1 1 1 --device cuda:99"), 1, {"cuda:99", "not available"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "matmul 1 1 1 --device cpu --kernel x"), 1, {"\"x\"", "portable"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "matmul 4000000000 1 4000000000 --device cpu"), 1, {"memory"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "inspect absent"), 1, {"absent"}));
  EXPECT_TRUE(ends_with(run_command(scratch, "devices >/dev/full"), 1, {"cannot write"}));
}

TEST(Usage, DevicesAreListedAndTheDefaultIsReal) {
  const Json report = report_of(Scratch(), "devices");
  ASSERT_EQ(report.at("devices").size(), devices().size());
  const bool has_gpu = devices().size() > 1 && devices()[1].kind != Device::Kind::emulator;
  EXPECT_EQ(report.at("default"), name(devices()[has_gpu ? 1 : 0]));
  EXPECT_EQ(Names(report.at("devices").at(0).at("kernels")), kernels({}));
}

TEST(Usage, TheReportedConfigurationCanBeForced) {
  const Scratch scratch;
  const std::string call = "matmul 8 8 64 --device emulator:sm80";
  const std::string reported = report_of(scratch, call).at("kernel");
  ASSERT_TRUE(reported.starts_with("portable:"));
  EXPECT_EQ(report_of(scratch, call + " --kernel " + reported).at("kernel"), reported);
  EXPECT_TRUE(ends_with(run_command(scratch, call + " --kernel portable:1x1"), 1, {"portable:1x1"}));
}

TEST(Verdict, NeedsADifferenceBeyondTheSpread) {
  using measure::differ_clearly;
  EXPECT_TRUE(differ_clearly({1, 0.1}, {1.2, 0.05}));
  EXPECT_TRUE(differ_clearly({1.2, 0.1}, {1, 0.05}));
  EXPECT_FALSE(differ_clearly({1, 0.3}, {1.2, 0}));
  EXPECT_FALSE(differ_clearly({1, 0}, {1.2, 0.3}));
  EXPECT_FALSE(differ_clearly({1, 0}, {1, 0}));
  const measure::Timing total = measure::add_calls({1, 0}, {1.5, 0.4}, 2);
  EXPECT_DOUBLE_EQ(total.seconds, 4);
  EXPECT_DOUBLE_EQ(total.spread, 0.3);
}

class TimingCommand : public DeviceTest {
 protected:
  static std::string on_device(const std::string& arguments) { return arguments + " --device " + name(device()); }

  Scratch scratch;
};

INSTANTIATE_TEST_SUITE_P(, TimingCommand, every_device(), testing::PrintToStringParamName());

TEST_P(TimingCommand, MatmulChecksAndCountsRealBytes) {
  for (const bool sparse : {false, true}) {
    const Json report = report_of(scratch, on_device(std::string("matmul 033 24 68 --dtype bf16 --activation silu") +
                                                     (sparse ? " --sparse" : "")));
    EXPECT_EQ(report.at("passed"), true);
    EXPECT_EQ(report.at("device"), name(device()));
    EXPECT_NE(report.at("kernel"), "");
    const double microseconds = report.at("microseconds");
    const std::size_t a_bytes = sparse ? packed_bytes(33, 68, DType::bf16, device()) : 33UL * 68 * 2;
    EXPECT_NEAR(double(report.at("tflops")) * microseconds * 1e6, 2 * 33 * 24 * 68, 0.01);
    EXPECT_NEAR(double(report.at("gbytes_per_s")) * microseconds * 1e3, a_bytes + (68 + 2 * 33) * 24UL * 2, 0.01);
  }
}

TEST_P(TimingCommand, MatmulTakesAnEmptyOrRaggedK) {
  for (const std::string sizes : {"1 1 0", "17 19 5", "8 40 17"}) {
    EXPECT_EQ(report_of(scratch, on_device("matmul --sparse " + sizes)).at("passed"), true) << sizes;
  }
}

TEST_P(TimingCommand, MatmulTakesEveryQuantizedFormat) {
  for (const std::string format : {"int4 --sparse", "int8", "fp8 --dtype bf16", "int8 --activations int8 --sparse",
                                   "fp8 --activations fp8 --activation gelu"}) {
    const Json report = report_of(scratch, on_device("matmul 33 9 140 --weights " + format));
    EXPECT_EQ(report.at("passed"), true) << format;
    EXPECT_TRUE(format.starts_with(report.at("weights").get<std::string>()));
    EXPECT_EQ(report.at("activations").is_null(), format.find("--activations") == std::string::npos);
    if (report.at("weights") != "int4") continue;
    const QuantizedFormat int4{DType::int4, Granularity::group(128), DType::f16, false, true};
    EXPECT_EQ(report.at("bytes"), packed_bytes(33, 140, int4, device()) + (140 + 2 * 33) * 9UL * 2);
  }
  if (!on_cpu()) return;
  for (const std::string sizes : {"3 2 0", "0 2 5", "3 0 5"}) {
    EXPECT_EQ(report_of(scratch, on_device("matmul --weights fp8 --activations fp8 " + sizes)).at("passed"), true);
  }
}

/// The format that a report should call the fastest. Each spread there is at least the format's own.
void expect_fastest(const Json& row, const std::string& key, bool with_sparse) {
  std::map<double, std::pair<std::string, double>> by_time;
  for (const auto& [format, result] : row.at("formats").items()) {
    if (with_sparse || !format.ends_with("2:4")) by_time[result.at("microseconds")] = {format, result.at("spread")};
  }
  const auto& [least, best] = *by_time.begin();
  const bool is_clear =
      std::all_of(std::next(by_time.begin()), by_time.end(), [&, least = least, best = best](const auto& other) {
        return other.first > least * (1 + std::max(best.second, other.second.second));
      });
  EXPECT_TRUE(row.at(key) == best.first || (!is_clear && row.at(key).is_null())) << row;
}

TEST_P(TimingCommand, BenchComparesEveryFormat) {
  scratch.write("f", to_safetensors({{"a.weight", weight(DType::bf16, 24, 136, false)},
                                     {"b.weight", weight(DType::bf16, 24, 136, false)}}));
  const Json report = report_of(scratch, on_device("bench f --tokens 3 --include '*'"));
  const Json& layer = report.at("layers").at(0).at("formats");
  const Json& total = report.at("totals").at(0);
  ASSERT_EQ(layer.size(), 12);
  for (const auto& [format, result] : layer.items()) {
    EXPECT_EQ(result.at("passed"), true) << format;
    EXPECT_NE(result.at("kernel"), "");
    EXPECT_NEAR(total.at("formats").at(format).at("microseconds"), 2 * double(result.at("microseconds")), 1e-6);
    EXPECT_EQ(total.at("formats").at(format).at("bytes"), 2 * std::size_t(result.at("bytes")));
  }
  const QuantizedFormat int4{DType::int4, Granularity::group(128), DType::bf16, false, true};
  EXPECT_EQ(layer.at("dense").at("bytes"), 24 * 136 * 2);
  EXPECT_EQ(layer.at("int4-2:4").at("bytes"), packed_bytes(24, 136, int4, device()));
  expect_fastest(total, "fastest", true);
  expect_fastest(total, "fastest_dense", false);
}

TEST(Bench, TimesAQuantizedCheckpointInItsOwnFormat) {
  const Scratch scratch;
  const QuantizedFormat format{DType::int4, Granularity::group(32), DType::f16, true};
  CheckpointWriter writer(scratch / "f", std::vector<TensorInfo>{{"p.weight", "I8", {64, 256}, false, false, format}});
  writer.write("p.weight", QuantizedView(measure::random_quantized(format, 64, 256, 1)));
  writer.commit();
  const std::string call = "bench f --device cpu --tokens 2 --formats int4";
  const Json layer = report_of(scratch, call).at("layers").at(0);
  EXPECT_EQ(layer.at("passed"), true);
  EXPECT_EQ(layer.at("dtype"), "f16");
  EXPECT_EQ(layer.at("formats").size(), 2);
  EXPECT_EQ(layer.at("formats").at("int4").at("bytes"), packed_bytes(64, 256, format));
  EXPECT_TRUE(ends_with(run_command(scratch, call), 0, {"of dense", "2 tokens", "int4", "fastest without 2:4"}));
}

TEST_P(TimingCommand, BenchGroupsLayersByShape) {
  scratch.write("m/config.json", R"({"model_type": "gpt2"})");
  scratch.write("m/model.safetensors",
                to_safetensors({{"h.0.mlp.c_fc.weight", weight(DType::f32, 18, 40, false)},
                                {"h.1.mlp.c_fc.weight", transposed(weight(DType::f32, 40, 18, true))},
                                {"h.1.mlp.c_proj.weight", weight(DType::f32, 40, 18, false)},
                                {"wte.weight", weight(DType::f32, 8, 8, false)}}));
  const Json report = report_of(scratch, on_device("bench --tokens 5,5 m --dtype f16 --formats 2:4"));
  const Json& layers = report.at("layers");
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(report.at("passed"), true);
  EXPECT_EQ(layers[0].at("pruned_for_timing"), true);
  EXPECT_EQ(layers[1].at("weight"), "h.1.mlp.c_fc.weight");
  EXPECT_EQ(layers[1].at("out"), 40);
  EXPECT_NEAR(report.at("totals").at(0).at("sparse_microseconds"),
              double(layers[0].at("sparse_microseconds")) + 2 * double(layers[1].at("sparse_microseconds")), 1e-6);
  for (const Json& row : {layers[0], layers[1], report.at("totals").at(0)}) {
    const double speedup = row.at("speedup");
    const bool clear = std::max(speedup, 1 / speedup) > 1 + row.at("spread").get<double>();
    EXPECT_EQ(row.at("verdict"), clear ? Json(speedup > 1 ? "faster" : "slower") : Json()) << row;
  }
  if (!on_cpu()) {
    EXPECT_TRUE(ends_with(run_command(scratch, on_device("bench m")), 1, {"f32", "--dtype"}));
  }
}

TEST_P(TimingCommand, BenchFailsOnAResultOfNaN) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  scratch.write("f", to_safetensors({{"p.compressed", floats(DType::f16, {1, 2}, {kNaN, kNaN})},
                                     {"p.bitmask", {"U8", {1, 1}, "\3"}},
                                     {"p.shape", shape_part(1, 4)}}));
  const CommandResult result = run_command(scratch, on_device("bench f --tokens 2 --formats 2:4,int8 --json"));
  EXPECT_TRUE(ends_with(result, 1, {"check failed", "p.weight"}));
  EXPECT_EQ(Json::parse(result.out).at("passed"), false);
}

}  // namespace
}  // namespace halftile::test
