// Times the Hopper kernels' candidates, and fits their cost model to the timings. See docs/dev/tuning.md.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <sstream>

#include <CLI/CLI.hpp>

#include "core/fail.hpp"
#include "tuning/batches.hpp"
#include "tuning/check.hpp"
#include "tuning/fit.hpp"
#include "tuning/report.hpp"

namespace halftile::tuning {
namespace {

struct GpuOptions {
  int seconds;
  std::uint64_t seed;
  std::string output{};
  bool quantized = false;
};

Device find_hopper() {
  const Device device = find_device("cuda");
  if (std::ranges::count(kernels(device), "hopper") == 0) {
    detail::fail(Error::Kind::device, describe(device), " does not run the Hopper kernels");
  }
  return device;
}

void add_gpu_command(CLI::App& app, const char* name, const char* help, GpuOptions& options, decltype(sweep) run) {
  CLI::App* const command = app.add_subcommand(name, help);
  command->add_option("--seconds", options.seconds, "Time budget")->check(CLI::PositiveNumber)->capture_default_str();
  command->add_option("--seed", options.seed, "Chooses the random cases")->capture_default_str();
  command->add_flag("--quantized", options.quantized, "Time quantised products, not 16-bit ones");
  command->add_option("--output", options.output, "CSV file for the timings")->required();
  command->callback([&options, run] {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(options.seconds);
    const Device device = find_hopper();
    Timer timer(device);
    std::ofstream out(options.output);
    if (!out) detail::fail(Error::Kind::io, "cannot write ", options.output);
    write_chip(out, timer.chip(), describe(device));
    run(timer, options.quantized ? Family::quantized : Family::floats, options.seed, deadline, out);
  });
}

std::stringstream read_file(const std::string& path) {
  std::stringstream text;
  if (!(text << std::ifstream(path).rdbuf())) detail::fail(Error::Kind::io, "cannot read ", path, ", or it is empty");
  return text;
}

std::vector<Sample> read_samples(const std::vector<std::string>& paths) {
  std::vector<Comparison> comparisons;
  for (const std::string& path : paths) {
    std::stringstream text = read_file(path);
    std::ranges::move(read_comparisons(text, path), std::back_inserter(comparisons));
  }
  return make_samples(comparisons);
}

void fit_and_write(const std::vector<Sample>& samples, const std::string& path) {
  const std::string text = read_file(path).str();
  const Coefficients fitted = fit(samples, {});
  const std::string new_text = with_values(text, fitted);
  if (!(std::ofstream(path) << new_text << std::flush)) detail::fail(Error::Kind::io, "cannot write ", path);
  report(samples, fitted, std::cout);
}

int run(int argc, char** argv) {
  CLI::App app("Tunes the cost model of the Hopper kernels.");
  app.require_subcommand(1);
  GpuOptions sweep_options{.seconds = 200, .seed = 1};
  add_gpu_command(app, "sweep", "Time candidates on cuda:0, for a fit", sweep_options, sweep);
  GpuOptions check_options{.seconds = 60, .seed = 1000};
  add_gpu_command(app, "check", "Time the choice and its rivals on cuda:0, on new random cases", check_options, check);

  std::string pattern;
  int candidates = 8;
  double seconds = 0.01;
  CLI::App* const batches = app.add_subcommand("batches", "Time candidates for batches, experts and gates on cuda:0");
  batches->add_option("--cases", pattern, "A regular expression for their names");
  batches->add_option("--candidates", candidates, "Of each case")->check(CLI::PositiveNumber)->capture_default_str();
  batches->add_option("--seconds", seconds, "For each candidate")->check(CLI::PositiveNumber)->capture_default_str();
  batches->callback([&] { time_batches(find_hopper(), pattern, candidates, seconds, std::cout); });

  std::vector<std::string> timings;
  std::string coefficients;
  CLI::App* const fit_command =
      app.add_subcommand("fit", "Fit the coefficients to timings, starting from this build's");
  fit_command->add_option("--coefficients", coefficients, "The header to rewrite")->required();
  fit_command->callback([&] { fit_and_write(read_samples(timings), coefficients); });
  CLI::App* const report_command = app.add_subcommand("report", "Judge this build's coefficients by timings");
  report_command->callback([&] { report(read_samples(timings), {}, std::cout); });
  for (CLI::App* const command : {fit_command, report_command}) {
    command->add_option("timings", timings, "CSV files")->required();
  }
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace halftile::tuning

int main(int argc, char** argv) try { return halftile::tuning::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
