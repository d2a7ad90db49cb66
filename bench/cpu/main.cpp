// Checks and times halftile beside oneDNN and OpenBLAS, on an x86 CPU with AVX2 or more.
#include <omp.h>

#include <algorithm>
#include <iomanip>
#include <iostream>

#include <CLI/CLI.hpp>

#include "core/fail.hpp"
#include "implementation.hpp"
#include "measure/table.hpp"
#include "options.hpp"
#include "quantized.hpp"
#include "roofline.hpp"
#include "variants.hpp"

namespace halftile::bench {
namespace {

using detail::concat;

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::vector<std::string> scheme_names() {
  std::vector<std::string> names(kSchemes.size());
  std::ranges::transform(kSchemes, names.begin(), &Scheme::name);
  return names;
}

struct Options {
  std::vector<std::string> families{"sparse", "dense", "matmul"};
  std::vector<std::string> dtypes{"bf16", "f16", "f32"};
  std::vector<std::string> schemes = scheme_names();
  std::vector<Weight> weights;
  std::vector<std::int64_t> tokens{kCpuTokens.begin(), kCpuTokens.end()};
  std::vector<Shape> shapes;
  std::vector<std::string> kernels;
  int threads = 1;
  measure::Effort effort = measure::kSustained;
  std::string json_path;

  [[nodiscard]] bool wants(const std::string& family) const { return contains(families, family); }
};

void add_options(CLI::App& app, Options& options) {
  add_list(app, "--families", options.families,
           "Sparse layers, dense layers, D = A*B + X, variants of halftile's own A*B, and quantised layers beside "
           "its dense one")
      ->check(CLI::IsMember({"sparse", "dense", "matmul", "variants", "quantized"}));
  add_list(app, "--dtype", options.dtypes, "Element types")->check(CLI::IsMember(options.dtypes));
  add_list(app, "--schemes", options.schemes, "Quantised weights, or weights x activations; each dense and 2:4")
      ->check(CLI::IsMember(options.schemes));
  add_sizes<Weight, 2>(app, "--weights", options.weights, "Layers' weights, each OUTxIN");
  add_list(app, "--tokens", options.tokens, "Layers' token counts")->check(CLI::PositiveNumber);
  add_sizes<Shape, 3>(app, "--shapes", options.shapes, "Sizes for matmul and variants, each MxNxK");
  add_list(app, "--kernels", options.kernels, "Kernels to force, each beside the default; not for variants");
  add_positive(app, "--threads", options.threads, "Threads for all but the variants");
  add_effort(app, options.effort);
  app.add_option("--json", options.json_path, "File to write the results to");
}

DType dtype_named(const std::string& text) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    if (name(dtype) == text) return dtype;
  }
  detail::fail(Error::Kind::type, "this benchmark does not take ", text);
}

std::vector<Implementation> checked(std::vector<Implementation> implementations, const Workload& workload) {
  for (Implementation& implementation : implementations) implementation.check(workload.reference);
  return implementations;
}

void time_together(std::initializer_list<std::vector<Implementation>*> groups, measure::Effort effort) {
  std::vector<Entry*> entries;
  std::vector<measure::Job> jobs;
  for (std::vector<Implementation>* group : groups) {
    for (Implementation& implementation : *group) {
      if (implementation.entry.failed) continue;
      entries.push_back(&implementation.entry);
      jobs.push_back(implementation.job);
    }
  }
  const std::vector<measure::Timing> timings = measure::time_interleaved({}, jobs, effort);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i]->timing = timings[i];
}

std::vector<Entry> entries_of(const std::vector<Implementation>& implementations) {
  std::vector<Entry> entries(implementations.size());
  std::transform(implementations.begin(), implementations.end(), entries.begin(), std::mem_fn(&Implementation::entry));
  return entries;
}

std::vector<Entry> with_best_first(std::vector<Entry> peers) {
  if (peers.empty()) return peers;
  const Entry best = fastest(peers);
  peers.insert(peers.begin(), {.name = "the best peer", .note = best.name, .timing = best.timing});
  return peers;
}

class Benchmark {
 public:
  explicit Benchmark(const Options& options)
      : options_(options), roofline_(measure_roofline()), report_({}, setup(), options.effort, options.json_path) {}

  int run() {
    for (const std::string& text : options_.dtypes) {
      const DType dtype = dtype_named(text);
      if (options_.wants("sparse") || options_.wants("dense")) {
        for (const Weight weight : options_.weights) run_layers(dtype, weight);
      }
      if (options_.wants("quantized")) {
        for (const Weight weight : options_.weights) run_quantized(dtype, weight);
      }
      for (const Shape shape : options_.shapes) {
        if (options_.wants("matmul")) run_product(dtype, shape);
        if (options_.wants("variants")) run_variants(dtype, shape);
      }
    }
    return report_.finish();
  }

 private:
  [[nodiscard]] std::string setup() const {
    const auto giga = [](double rate) { return measure::fixed(rate * 1e-9, 0); };
    return concat(peer_versions(), "; bare read ", giga(roofline_.bytes_per_second), " GB/s, f32 ",
                  giga(roofline_.f32_flops), " GFLOP/s",
                  roofline_.bf16_flops > 0 ? ", vdpbf16ps " + giga(roofline_.bf16_flops) + " GFLOP/s" : "");
  }

  [[nodiscard]] std::vector<Implementation> ours(const Workload& workload) const {
    std::vector<Implementation> implementations{halftile_implementation(workload, "")};
    for (const std::string& kernel : options_.kernels)
      implementations.push_back(halftile_implementation(workload, kernel));
    return checked(std::move(implementations), workload);
  }

  /// Sparse and dense layers share their peers' timings.
  void run_layers(DType dtype, Weight weight) {
    Weights dense_weights(dtype, weight, true, false);
    Weights sparse_weights(dtype, weight, true, true);
    for (const std::int64_t tokens : options_.tokens) {
      const Workload dense_work(dense_weights, tokens);
      const Workload sparse_work(sparse_weights, tokens);
      auto sparse = options_.wants("sparse") ? ours(sparse_work) : std::vector<Implementation>{};
      auto dense = options_.wants("dense") ? ours(dense_work) : std::vector<Implementation>{};
      auto peers = checked(peer_implementations(dense_work), dense_work);
      time_together({&sparse, &peers, &dense}, options_.effort);
      add_row("sparse", dtype, {weight.out, tokens, weight.in}, sparse, peers);
      add_row("dense", dtype, {weight.out, tokens, weight.in}, dense, peers);
    }
  }

  /// The peer is halftile's dense layer in the activations' float type.
  void run_quantized(DType dtype, Weight weight) {
    std::vector<std::string> kernels = options_.kernels;
    kernels.emplace(kernels.begin());
    Weights floats(dtype, weight, true, false);
    for (const Scheme& scheme : kSchemes) {
      if (!contains(options_.schemes, scheme.name)) continue;
      const QuantizedLayer layers[]{{scheme, false, dtype, weight}, {scheme, true, dtype, weight}};
      for (const std::int64_t tokens : options_.tokens) {
        const Workload workload(floats, tokens);
        auto peers = checked({halftile_implementation(workload, "")}, workload);
        peers.front().entry.name = "our dense layer";
        std::vector<Implementation> ours[]{layers[0].implementations(tokens, kernels),
                                           layers[1].implementations(tokens, kernels)};
        time_together({&ours[0], &peers, &ours[1]}, options_.effort);
        for (const int sparse : {0, 1}) {
          const Shape shape{weight.out, tokens, weight.in};
          const double read_seconds = static_cast<double>(layers[sparse].weight_bytes()) / roofline_.bytes_per_second;
          const DType multiplied = scheme.quantized_activations ? DType::bf16 : dtype;
          report_.add({.family = concat(scheme.name, sparse == 1 ? " 2:4" : ""),
                       .dtype = std::string(name(dtype)),
                       .shape = shape,
                       .ours = entries_of(ours[sparse]),
                       .peers = entries_of(peers),
                       .roofline_seconds = std::max(issue_seconds(multiplied, shape, sparse == 1), read_seconds),
                       .group = concat(std::setw(4), tokens, " tokens")});
        }
      }
    }
  }

  void run_product(DType dtype, Shape shape) {
    Weights b(dtype, {shape.n, shape.k}, false, false);
    const Workload workload(b, shape.m);
    auto dense = ours(workload);
    auto peers = checked(peer_implementations(workload), workload);
    time_together({&dense, &peers}, options_.effort);
    add_row("matmul", dtype, shape, dense, peers);
  }

  /// The peer of each variant is the plain product.
  void run_variants(DType dtype, Shape shape) {
    std::vector<Implementation> variants = variant_implementations(dtype, shape);
    time_together({&variants}, options_.effort);
    for (Entry entry : entries_of(variants)) {
      entry.note = concat(entry.name, "; ", entry.note);
      report_.add({"variants", std::string(name(dtype)), shape, {entry}, {variants.front().entry}});
    }
  }

  [[nodiscard]] double issue_seconds(DType dtype, Shape shape, bool sparse) const {
    const double rate = std::max(roofline_.f32_flops, dtype == DType::bf16 ? roofline_.bf16_flops : 0);
    return (sparse ? 1 : 2) * static_cast<double>(shape.m * shape.k) * static_cast<double>(shape.n) / rate;
  }

  void add_row(const std::string& family, DType dtype, Shape shape, const std::vector<Implementation>& ours,
               const std::vector<Implementation>& peers) {
    if (ours.empty()) return;
    const bool sparse = family == "sparse";
    const bool is_layer = family != "matmul";
    const auto elements = static_cast<double>(shape.m * shape.k);
    const double bytes =
        sparse ? static_cast<double>(packed_bytes(shape.m, shape.k, dtype)) : elements * size_of(dtype);
    report_.add({.family = family,
                 .dtype = std::string(name(dtype)),
                 .shape = shape,
                 .ours = entries_of(ours),
                 .peers = with_best_first(entries_of(peers)),
                 .roofline_seconds =
                     std::max(issue_seconds(dtype, shape, sparse), is_layer ? bytes / roofline_.bytes_per_second : 0),
                 .group = is_layer ? concat(std::setw(4), shape.n, " tokens") : ""});
  }

  const Options& options_;
  Roofline roofline_;
  Report report_;
};

}  // namespace
}  // namespace halftile::bench

int main(int argc, char** argv) try {
  using namespace halftile::bench;
  CLI::App app("Checks and times halftile beside oneDNN and OpenBLAS on the CPU. Lists take commas.");
  Options options;
  add_options(app, options);
  CLI11_PARSE(app, argc, argv);
  if (options.weights.empty()) options.weights.assign(kCpuWeights.begin(), kCpuWeights.end());
  if (options.shapes.empty()) options.shapes.assign(kCpuProducts.begin(), kCpuProducts.end());
  omp_set_num_threads(options.threads);
  return Benchmark(options).run();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
