// Checks and times halftile beside cuSPARSELt and cuBLASLt.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>

#include <CLI/CLI.hpp>

#include "compare.hpp"
#include "kernels.hpp"
#include "measure/random.hpp"
#include "options.hpp"
#include "sweep.hpp"

namespace halftile::bench {
namespace {

struct Options {
  std::vector<std::string> families;
  std::vector<std::string> dtypes{"f16"};
  std::vector<Weight> weights;
  std::vector<std::int64_t> tokens;
  std::vector<Shape> shapes;
  int random_shapes = 0;
  std::uint64_t seed = 1;
  std::int64_t multiple = 16;
  Method method;
  std::string json_path;
  int sweep_width = 0;
  std::string csv_path;
};

void add_options(CLI::App& app, Options& options) {
  for (const Family& family : kFamilies) options.families.emplace_back(family.name);
  const std::map<std::string, Tuning> tunings{
      {"none", Tuning::none}, {"first", Tuning::first}, {"listed", Tuning::listed}, {"best", Tuning::best}};
  add_list(app, "--families", options.families, "Kinds of row; matmul is D = A*B + X")
      ->check(CLI::IsMember(options.families));
  add_list(app, "--dtype", options.dtypes, "Element types")->check(CLI::IsMember({"f16", "bf16"}));
  add_sizes<Weight, 2>(app, "--weights", options.weights, "Layers' weights, each OUTxIN");
  add_list(app, "--tokens", options.tokens, "Token counts")->check(CLI::PositiveNumber);
  add_sizes<Shape, 3>(app, "--shapes", options.shapes, "Run these MxNxK in each family, not the usual shapes");
  app.add_option("--random", options.random_shapes, "Run this many shapes with sides log-uniform in 512..30000")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--seed", options.seed, "Chooses the random shapes")->capture_default_str();
  add_positive(app, "--multiple", options.multiple, "Random sides are rounded down to a multiple of this");
  add_list(app, "--kernels", options.method.kernels, "Kernels to force, each beside the default");
  app.add_option_function<std::string>(
         "--peers", [&options, tunings](const std::string& tuning) { options.method.tuning = tunings.at(tuning); },
         "Run no peer, its first algorithm, all it lists, or those and its own search (default: best)")
      ->check(CLI::IsMember(tunings));
  add_effort(app, options.method.effort);
  add_positive(app, "--dense-tflops", options.method.dense_tflops,
               "Bare issue rate for the floor; the default is an H100's");
  add_positive(app, "--sparse-tflops", options.method.sparse_tflops, "The same for 2:4, with the zeros counted");
  app.add_option("--json", options.json_path, "File to write the results to");
  app.add_option("--sweep", options.sweep_width, "Test the cost models: time this many configurations of each kernel")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--csv", options.csv_path, "File for the sweep's predicted and measured microseconds");
}

Shape random_shape(const Options& options, int index) {
  const auto side = [&](int axis) {
    const double uniform = static_cast<double>(measure::random_word(options.seed, 3 * index + axis) >> 11) * 0x1p-53;
    const auto size = static_cast<std::int64_t>(512 * std::pow(30000.0 / 512, uniform));
    return std::max(size - size % options.multiple, options.multiple);
  };
  return {side(0), side(1), side(2)};
}

std::vector<Shape> shapes_of(const Family& family, const Options& options) {
  std::vector<Shape> shapes = options.shapes;
  for (int i = 0; i < options.random_shapes; ++i) shapes.push_back(random_shape(options, i));
  if (!shapes.empty()) return shapes;
  if (family.addend) return {kGpuProducts.begin(), kGpuProducts.end()};

  const auto or_else = [](const auto& chosen, const auto& usual) {
    return chosen.empty() ? std::vector(usual.begin(), usual.end()) : chosen;
  };
  const auto tokens =
      family.is_layer() ? or_else(options.tokens, kGpuTokens) : or_else(options.tokens, std::span(kGpuTokens).last(2));
  for (const Weight weight : or_else(options.weights, kGpuWeights)) {
    for (const std::int64_t count : tokens) shapes.push_back({weight.out, count, weight.in});
  }
  return shapes;
}

std::string group_of(const Family& family, Shape shape) {
  if (family.addend) return shape.n % 8 == 0 && shape.k % 8 == 0 ? "aligned" : "unaligned";
  if (family.name != kSparseLayer.name) return "";
  return shape.n <= 64 ? "1-64 tokens" : shape.n < 1024 ? "65-1023 tokens" : "1024+ tokens";
}

/// Returns false if the GPU has faulted.
bool run_family(const Family& family, DType dtype, const Options& options, Report& report) {
  std::optional<Weights> weights;
  for (const Shape shape : shapes_of(family, options)) {
    Row row{.family = std::string(family.name),
            .dtype = std::string(name(dtype)),
            .shape = shape,
            .group = group_of(family, shape)};
    try {
      if (!weights || weights->host.view().rows != shape.m || weights->host.view().cols != shape.k) {
        weights.emplace(dtype, Weight{shape.m, shape.k}, family.sparse);
      }
      compare(Workload(family, *weights, shape), options.method, row);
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

const Family& family_named(const std::string& name) {
  return *std::find_if(kFamilies.begin(), kFamilies.end(), [&](auto family) { return family.name == name; });
}

DType dtype_named(const std::string& name) { return name == "f16" ? DType::f16 : DType::bf16; }

int run_sweep(const Options& options) {
  std::ofstream log(options.csv_path);
  const std::vector<std::string>& kernels = options.method.kernels;
  Sweep sweep(dtype_named(options.dtypes.front()), options.sweep_width, kernels.empty() ? "" : kernels.front(), log);
  for (const std::string& wanted : options.families) {
    const Family& family = family_named(wanted);
    const std::vector<Shape> shapes = shapes_of(family, options);
    double mean = 0;
    double worst = 1;
    for (const Shape shape : shapes) {
      const double ratio = sweep.run(family, shape);
      mean += ratio / static_cast<double>(shapes.size());
      worst = std::max(worst, ratio);
    }
    std::cout << wanted << ": the default takes " << mean << " of the best time on average, and " << worst
              << " at worst\n";
  }
  return 0;
}

int run(const Options& options) {
  if (options.sweep_width > 0) return run_sweep(options);
  Report report(kGpu, "cuSPARSELt " + cusparselt_version() + ", cuBLASLt " + cublaslt_version(), options.method.effort,
                options.json_path);
  for (const std::string& dtype : options.dtypes) {
    for (const std::string& wanted : options.families) {
      if (run_family(family_named(wanted), dtype_named(dtype), options, report)) continue;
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
