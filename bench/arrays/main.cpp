// Checks and times reductions, packed math and quantising beside CUB, x264, a copy and a bare read.
#include <omp.h>

#include <fstream>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "measure/table.hpp"
#include "options.hpp"
#include "rows.hpp"

namespace halftile::bench {
namespace {

using measure::fixed;

measure::Table::Cells cells_of(const ArrayRow& row) {
  const measure::Timing& ours = row.timings[0];
  std::string peers = row.passed ? "" : "FAILED  ";
  for (std::size_t i = 1; i < row.names.size(); ++i) {
    const double seconds = row.timings[i].seconds;
    peers += detail::concat(row.names[i], " ", fixed(seconds * 1e6, 2), " (", fixed(seconds / ours.seconds, 2), ")  ");
  }
  return {row.work, fixed(ours.seconds * 1e6, 2), fixed(ours.spread * 50, 1), fixed(row.bytes / ours.seconds * 1e-9, 1),
          peers};
}

nlohmann::json json_of(const ArrayRow& row) {
  nlohmann::json json{{"work", row.work}, {"bytes", row.bytes}, {"passed", row.passed}};
  for (std::size_t i = 0; i < row.names.size(); ++i) {
    json["implementations"][row.names[i]] = {{"microseconds", row.timings[i].seconds * 1e6},
                                             {"spread", row.timings[i].spread}};
  }
  return json;
}

Peers peers_on(Device device) {
#ifdef HALFTILE_WITH_CUDA
  if (device == Device{Device::Kind::cuda}) return cuda_peers();
#endif
  return device == Device{} ? cpu_peers() : Peers{};
}

int run(int argc, char** argv) {
  const std::map<std::string, void (*)(const ArraySetup&)> runs{
      {"sum", run_sums},      {"transposed", run_transposed}, {"axes", run_axes},        {"types", run_types},
      {"packed", run_packed}, {"match", run_match},           {"quantize", run_quantize}};
  std::vector<std::string> families{"sum", "transposed", "axes", "types", "packed", "match", "quantize"};
  std::string device = "cpu";
  std::string json_path;
  int threads = 1;
  ArraySetup setup{{}, {}, measure::kSustained, {}, {}};
  CLI::App app("Checks and times reductions, packed math and quantising beside their peers. Lists take commas.");
  app.add_option("--device", device, "Where to run")->capture_default_str();
  add_list(app, "--families", families,
           "Whole sums, those of transposed arrays, reductions along axes, other types, array forms, block matching, "
           "and quantising activations")
      ->check(CLI::IsMember(families));
  add_list(app, "--shares", setup.shares, "Also time each reduction cut into about this many blocks or tasks");
  add_positive(app, "--threads", threads, "Threads for every implementation on the CPU");
  add_effort(app, setup.effort);
  app.add_option("--json", json_path, "File to write the results to");
  CLI11_PARSE(app, argc, argv);

  setup.device = find_device(device);
  setup.peers = peers_on(setup.device);
  if (setup.device == Device{}) omp_set_num_threads(threads);
  using enum measure::Table::Align;
  const measure::Table table(
      {{"work", left, 34}, {"us", right, 9}, {"+-%", right, 5}, {"GB/s", right, 7}, {"peers: us (speed-up)", left}});
  nlohmann::json json{{"device", describe(setup.device)}, {"threads", omp_get_max_threads()}};
  bool passed = true;
  setup.report = [&](const ArrayRow& row) {
    std::cout << table.line(cells_of(row)) << std::flush;
    passed &= row.passed;
    json["rows"].push_back(json_of(row));
    if (json_path.empty() || std::ofstream(json_path) << json.dump(1) << '\n' << std::flush) return;
    detail::fail(Error::Kind::io, "cannot write ", json_path);
  };
  std::cout << describe(setup.device) << '\n' << table.header();
  for (const std::string& family : families) runs.at(family)(setup);
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace halftile::bench

int main(int argc, char** argv) try { return halftile::bench::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
