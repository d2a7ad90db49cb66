// Checks and times halftile beside cuSPARSELt and cuBLASLt.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <iterator>
#include <map>
#include <optional>

#include <CLI/CLI.hpp>

#include "compare.hpp"
#include "kernels.hpp"
#include "measure/random.hpp"
#include "options.hpp"

namespace halftile::bench {
namespace {

constexpr std::string_view kAllQuantized = "quantized";

struct Options {
  std::vector<std::string> kinds;
  std::vector<std::string> dtypes{"f16"};
  std::vector<Weight> weights;
  std::vector<std::int64_t> tokens;
  std::vector<Shape> shapes;
  int random_shapes = 0;
  std::uint64_t seed = 1;
  std::int64_t multiple = 16;
  Method method;
  std::string json_path;
};

void add_options(CLI::App& app, Options& options) {
  for (const RowKind& kind : kRowKinds) options.kinds.emplace_back(kind.name);
  const std::map<std::string, Tuning> tunings{
      {"none", Tuning::none}, {"first", Tuning::first}, {"listed", Tuning::listed}, {"best", Tuning::best}};
  std::vector<std::string> families = options.kinds;
  for (const RowKind& kind : kQuantizedRowKinds) families.emplace_back(kind.name);
  for (const RowKind& kind : kOtherScalesRowKinds) families.emplace_back(kind.name);
  families.emplace_back(kAllQuantized);
  add_list(app, "--families", options.kinds,
           "Kinds of row; matmul is D = A*B + X, int4 is a weight alone, and int8xint8 has int8 tokens too")
      ->check(CLI::IsMember(families));
  add_list(app, "--dtype", options.dtypes, "Element types")->check(CLI::IsMember({"f16", "bf16"}));
  add_sizes<Weight, 2>(app, "--weights", options.weights, "Layers' weights, each OUTxIN");
  add_list(app, "--tokens", options.tokens, "Token counts")->check(CLI::PositiveNumber);
  add_sizes<Shape, 3>(app, "--shapes", options.shapes, "Run these MxNxK for each kind of row, not the usual shapes");
  app.add_option("--random", options.random_shapes, "Run this many shapes with sides log-uniform in 512..30000")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--seed", options.seed, "Chooses the random shapes")->capture_default_str();
  add_positive(app, "--multiple", options.multiple, "Random sides are rounded down to a multiple of this");
  add_list(app, "--kernels", options.method.kernels, "Kernels to force, each beside the default");
  app.add_option("--sweep", options.method.sweep,
                 "Before each row, check and time each configuration that matches this regular expression, such as "
                 "'.': those of --kernels, or else of the default");
  app.add_option_function<std::string>(
         "--peers", [&options, tunings](const std::string& tuning) { options.method.tuning = tunings.at(tuning); },
         "Tune each peer: its first algorithm, all it lists, or those and its own search (default: best). "
         "With none, only halftile's graph replays are timed")
      ->check(CLI::IsMember(tunings));
  app.add_flag_callback(
      "--no-check", [&options] { options.method.checks = false; },
      "Skip the f64 reference, which takes longer than a short timing");
  app.add_flag("--quantize", options.method.quantizes, "Also time rows of 8-bit tokens with quantising them included");
  add_effort(app, options.method.effort);
  add_positive(app, "--dense-tflops", options.method.dense_tflops,
               "Bare issue rate for the roofline; the default is an H100's");
  add_positive(app, "--sparse-tflops", options.method.sparse_tflops, "The same for 2:4, with the zeros counted");
  app.add_option("--json", options.json_path, "File to write the results to");
}

Shape random_shape(const Options& options, int index) {
  const auto side = [&](int axis) {
    const double uniform = static_cast<double>(measure::random_word(options.seed, 3 * index + axis) >> 11) * 0x1p-53;
    const auto size = static_cast<std::int64_t>(512 * std::pow(30000.0 / 512, uniform));
    return std::max(size - size % options.multiple, options.multiple);
  };
  return {side(0), side(1), side(2)};
}

std::vector<Shape> shapes_of(const RowKind& kind, const Options& options) {
  std::vector<Shape> shapes = options.shapes;
  for (int i = 0; i < options.random_shapes; ++i) shapes.push_back(random_shape(options, i));
  if (!shapes.empty()) return shapes;
  if (kind.addend) return {kGpuProducts.begin(), kGpuProducts.end()};

  const auto or_else = [](const auto& chosen, const auto& usual) {
    return chosen.empty() ? std::vector(usual.begin(), usual.end()) : chosen;
  };
  const auto tokens =
      kind.is_layer() ? or_else(options.tokens, kGpuTokens) : or_else(options.tokens, kGpuMatmulColumns);
  for (const Weight weight : or_else(options.weights, kGpuWeights)) {
    for (const std::int64_t count : tokens) shapes.push_back({weight.out, count, weight.in});
  }
  return shapes;
}

std::string group_of(const RowKind& kind, Shape shape) {
  if (kind.addend) return shape.n % 8 == 0 && shape.k % 8 == 0 ? "aligned" : "unaligned";
  if (kind.name != kSparseLayer.name && !kind.codes) return "";
  return shape.n <= 64 ? "1-64 tokens" : shape.n < 1024 ? "65-1023 tokens" : "1024+ tokens";
}

/// Returns false if the GPU has faulted.
bool run_rows(const RowKind& kind, DType dtype, const Options& options, Report& report) {
  std::optional<Weights> weights;
  for (const Shape shape : shapes_of(kind, options)) {
    Row row{.family = std::string(kind.name),
            .dtype = std::string(name(dtype)),
            .shape = shape,
            .group = group_of(kind, shape)};
    try {
      if (!weights || weights->host.view().rows != shape.m || weights->host.view().cols != shape.k) {
        weights.emplace(kind, dtype, Weight{shape.m, shape.k});
      }
      compare(Workload(kind, *weights, shape, options.method.checks), options.method, row);
    } catch (const Error& error) {
      row.ours = {{.name = "halftile", .note = error.what(), .failed = true}};
    }
    report.add(row);
    try {
      synchronize(kGpu);
    } catch (const Error&) {
      return false;
    }
  }
  return true;
}

std::vector<RowKind> kinds_named(const std::vector<std::string>& names) {
  std::vector<RowKind> kinds;
  for (const std::string& name : names) {
    std::ranges::copy_if(kRowKinds, std::back_inserter(kinds), [&](const RowKind& kind) { return kind.name == name; });
    std::ranges::copy_if(kQuantizedRowKinds, std::back_inserter(kinds),
                         [&](const RowKind& kind) { return kind.name == name || name == kAllQuantized; });
    std::ranges::copy_if(kOtherScalesRowKinds, std::back_inserter(kinds),
                         [&](const RowKind& kind) { return kind.name == name; });
  }
  return kinds;
}

DType dtype_named(const std::string& name) { return name == "f16" ? DType::f16 : DType::bf16; }

int run(const Options& options) {
  Report report(kGpu, "cuSPARSELt " + cusparselt_version() + ", cuBLASLt " + cublaslt_version(), options.method.effort,
                options.json_path);
  for (const std::string& dtype : options.dtypes) {
    for (const RowKind& kind : kinds_named(options.kinds)) {
      if (run_rows(kind, dtype_named(dtype), options, report)) continue;
      std::cout << "The GPU has faulted, so the run ends here.\n";
      return std::max(report.finish(), 1);
    }
  }
  return report.finish();
}

}  // namespace
}  // namespace halftile::bench

int main(int argc, char** argv) try {
  CLI::App app("Checks and times halftile beside cuSPARSELt and cuBLASLt on cuda:0. Lists take commas.");
  halftile::bench::Options options;
  add_options(app, options);
  CLI11_PARSE(app, argc, argv);
  return run(options);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
