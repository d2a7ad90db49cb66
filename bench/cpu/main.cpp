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
  std::vector<int> threads{1};
  measure::Effort effort = measure::kSustained;
  std::string json_path;

  [[nodiscard]] bool wants(const std::string& family) const { return contains(families, family); }
};

void add_options(CLI::App& app, Options& options) {
  add_list(app, "--families", options.families,
           "Sparse layers, dense layers, D = A*B + X, variants of halftile's own A*B, and quantised layers beside "
           "oneDNN's and its own dense one")
      ->check(CLI::IsMember({"sparse", "dense", "matmul", "variants", "quantized"}));
  add_list(app, "--dtype", options.dtypes, "Element types")->check(CLI::IsMember(options.dtypes));
  add_list(app, "--schemes", options.schemes, "Quantised weights, or weights x activations; each dense and 2:4")
      ->check(CLI::IsMember(options.schemes));
  add_sizes<Weight, 2>(app, "--weights", options.weights, "Layers' weights, each OUTxIN");
  add_list(app, "--tokens", options.tokens, "Layers' token counts")->check(CLI::PositiveNumber);
  add_sizes<Shape, 3>(app, "--shapes", options.shapes, "Sizes for matmul and variants, each MxNxK");
  add_list(app, "--kernels", options.kernels, "Kernels to force, each beside the default; not for variants");
  add_list(app, "--threads", options.threads, "Numbers of threads, for all but the variants")
      ->check(CLI::PositiveNumber);
  add_effort(app, options.effort);
  app.add_option("--json", options.json_path, "File to write the results to");
}

DType dtype_named(const std::string& text) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    if (name(dtype) == text) return dtype;
  }
  detail::fail(Error::Kind::type, "this benchmark does not take ", text);
}

template <class Work>
std::vector<Implementation> checked(std::vector<Implementation> implementations, const Work& workload) {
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

std::vector<Entry> joined(std::vector<Entry> entries,
                          std::initializer_list<const std::vector<Implementation>*> groups) {
  for (const std::vector<Implementation>* group : groups) {
    for (const Implementation& implementation : *group) entries.push_back(implementation.entry);
  }
  return entries;
}

std::map<int, Roofline> rooflines_of(const std::vector<int>& threads) {
  std::map<int, Roofline> rooflines;
  for (const int count : threads) {
    omp_set_num_threads(count);
    rooflines.emplace(count, measure_roofline());
  }
  omp_set_num_threads(rooflines.rbegin()->first);
  return rooflines;
}

class Benchmark {
 public:
  explicit Benchmark(const Options& options)
      : options_(options),
        rooflines_(rooflines_of(options.threads)),
        report_({}, setup(), options.effort, options.json_path) {}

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
        if (options_.wants("matmul")) for_each_team([&] { run_product(dtype, shape); });
        if (options_.wants("variants")) run_variants(dtype, shape);
      }
    }
    return report_.finish();
  }

 private:
  [[nodiscard]] std::string setup() const {
    std::string text = peer_versions();
    for (const auto& [threads, roofline] : rooflines_) {
      const auto giga = [](const char* what, double rate, const char* unit) {
        return rate > 0 ? concat(what, measure::fixed(rate * 1e-9, 0), unit) : "";
      };
      text += concat(
          "; on ", threads, giga(": bare read ", roofline.bytes_per_second, " GB/s"),
          giga(", f32 ", roofline.f32_flops, " GFLOP/s"), giga(", vdpbf16ps ", roofline.bf16_flops, " GFLOP/s"),
          giga(", vpdpbusd ", roofline.int8_ops, " GOP/s"), giga(", tdpbf16ps ", roofline.amx_flops, " GFLOP/s"));
    }
    return text;
  }

  /// Leaves the largest number of threads set, to make the next operands with.
  void for_each_team(const std::function<void()>& body) const {
    for (const auto& [threads, roofline] : rooflines_) {
      omp_set_num_threads(threads);
      body();
    }
  }

  [[nodiscard]] const Roofline& roofline() const { return rooflines_.at(omp_get_max_threads()); }

  [[nodiscard]] std::string team() const {
    return rooflines_.size() > 1 ? concat(std::setw(2), omp_get_max_threads(), " threads ") : "";
  }

  template <class Work>
  [[nodiscard]] std::vector<Implementation> ours(const Work& workload) const {
    std::vector<Implementation> implementations{halftile_implementation(workload, "")};
    for (const std::string& kernel : options_.kernels)
      implementations.push_back(halftile_implementation(workload, kernel));
    return checked(std::move(implementations), workload);
  }

  /// Of the same copies of a weight, if there is one token.
  [[nodiscard]] std::vector<Implementation> bare_read(const measure::Rotation& rotation, std::int64_t tokens) const {
    if (tokens > 1) return {};
    const auto call = [&rotation, read = roofline().read](int copy, void* /*stream*/) {
      read({rotation.data(copy), rotation.bytes()});
    };
    return {{{"a bare read"}, {call, rotation.copies()}, nullptr}};
  }

  /// Sparse and dense layers share their peers' timings.
  void run_layers(DType dtype, Weight weight) {
    Weights weights[]{{dtype, weight, true, false}, {dtype, weight, true, true}};
    const char* const families[]{"dense", "sparse"};
    for (const std::int64_t tokens : options_.tokens) {
      const Workload workloads[]{{weights[0], tokens}, {weights[1], tokens}};
      for_each_team([&] {
        std::vector<Implementation> own[2];
        std::vector<Implementation> reads[2];
        for (const int sparse : {0, 1}) {
          if (!options_.wants(families[sparse])) continue;
          own[sparse] = ours(workloads[sparse]);
          reads[sparse] = bare_read(weights[sparse].rotations.at("halftile"), tokens);
        }
        auto peers = checked(peer_implementations(workloads[0]), workloads[0]);
        time_together({&own[1], &reads[0], &peers, &reads[1], &own[0]}, options_.effort);
        for (const int sparse : {1, 0}) {
          if (own[sparse].empty()) continue;
          const Shape shape{weight.out, tokens, weight.in};
          add_layer(families[sparse], dtype, shape, own[sparse],
                    joined(with_best_first(entries_of(peers)), {&reads[sparse]}),
                    issue_seconds(dtype, shape, sparse == 1), weights[sparse].rotations.at("halftile"));
        }
      });
    }
  }

  /// The best peer is one of oneDNN's dense layers of the same format. ggml rounds the activations, so it stands apart,
  /// as does halftile's layer in their float type.
  void run_quantized(DType dtype, Weight weight) {
    Weights floats(dtype, weight, true, false);
    for (const Scheme& scheme : kSchemes) {
      if (!contains(options_.schemes, scheme.name)) continue;
      QuantizedLayer layers[]{{scheme, false, dtype, weight}, {scheme, true, dtype, weight}};
      const DType multiplied = !scheme.quantized_activations ? dtype
                               : scheme.codes == DType::int8 ? DType::int8
                                                             : DType::bf16;
      for (const std::int64_t tokens : options_.tokens) {
        const Workload unquantized(floats, tokens);
        const QuantizedWorkload workloads[]{{layers[0], tokens}, {layers[1], tokens}};
        for_each_team([&] {
          auto dense = checked({halftile_implementation(unquantized, "")}, unquantized);
          dense.front().entry.name = "our dense layer";
          auto peers = checked(peer_implementations(workloads[0]), workloads[0]);
          auto ggml = ggml_implementations(workloads[0]);
          std::vector<Implementation> own[]{ours(workloads[0]), ours(workloads[1])};
          std::vector<Implementation> reads[]{bare_read(layers[0].rotation, tokens),
                                              bare_read(layers[1].rotation, tokens)};
          time_together({&own[0], &reads[1], &peers, &ggml, &dense, &reads[0], &own[1]}, options_.effort);
          for (const int sparse : {0, 1}) {
            const Shape shape{weight.out, tokens, weight.in};
            add_layer(concat(scheme.name, sparse == 1 ? " 2:4" : ""), dtype, shape, own[sparse],
                      joined(with_best_first(entries_of(peers)), {&ggml, &dense, &reads[sparse]}),
                      issue_seconds(multiplied, shape, sparse == 1), layers[sparse].rotation);
          }
        });
      }
    }
  }

  void run_product(DType dtype, Shape shape) {
    Weights b(dtype, {shape.n, shape.k}, false, false);
    const Workload workload(b, shape.m);
    auto dense = ours(workload);
    auto peers = checked(peer_implementations(workload), workload);
    time_together({&dense, &peers}, options_.effort);
    report_.add({"matmul", std::string(name(dtype)), shape, entries_of(dense), with_best_first(entries_of(peers)),
                 issue_seconds(dtype, shape, false), team()});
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

  /// Only the instructions for floats in vectors can skip the zeros of 2:4.
  [[nodiscard]] double issue_seconds(DType dtype, Shape shape, bool sparse) const {
    const Roofline& best = roofline();
    double rate = (sparse ? 2 : 1) * std::max(best.f32_flops, dtype == DType::bf16 ? best.bf16_flops : 0);
    if (dtype == DType::bf16) rate = std::max(rate, best.amx_flops);
    if (dtype == DType::int8) rate = std::max({rate, best.int8_ops, 2 * best.amx_flops});
    return 2 * static_cast<double>(shape.m * shape.k) * static_cast<double>(shape.n) / rate;
  }

  void add_layer(const std::string& family, DType dtype, Shape shape, const std::vector<Implementation>& ours,
                 std::vector<Entry> peers, double issue_seconds, const measure::Rotation& weight) {
    report_.add(
        {.family = family,
         .dtype = std::string(name(dtype)),
         .shape = shape,
         .ours = entries_of(ours),
         .peers = std::move(peers),
         .roofline_seconds = std::max(issue_seconds, static_cast<double>(weight.bytes()) / roofline().bytes_per_second),
         .group = concat(team(), std::setw(4), shape.n, " tokens")});
  }

  const Options& options_;
  std::map<int, Roofline> rooflines_;  ///< By the number of threads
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
  return Benchmark(options).run();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
