// Times the Hopper kernels' candidates, and fits their cost model to the timings.
#include <fstream>
#include <iostream>

#include <CLI/CLI.hpp>

#include "core/fail.hpp"
#include "tuning/sweep.hpp"

int main(int argc, char** argv) try {
  using namespace halftile;
  using namespace halftile::tuning;
  const Clock::time_point start = Clock::now();
  CLI::App app("Tunes the cost model of the Hopper kernels.");
  app.require_subcommand(1);
  int seconds = 190;
  std::uint64_t seed = 1;
  std::string output;
  CLI::App* command = app.add_subcommand("sweep", "Time candidates on cuda:0");
  command->add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  command->add_option("--seed", seed);
  command->add_option("--output", output)->required();
  CLI11_PARSE(app, argc, argv);
  const Device device{Device::Kind::cuda};
  Timer timer(device);
  std::ofstream out(output);
  write_chip(out, timer.chip(), describe(device));
  sweep(timer, seed, start + std::chrono::seconds(seconds), out);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
