#include <csignal>
#include <iostream>
#include <new>

#include <nlohmann/json.hpp>

#include "checkpoint/file.hpp"
#include "conversion.hpp"
#include "parser.hpp"

namespace halftile::cli {
namespace {

constexpr CommandEntry kCommands[] = {
    {"devices", "List the devices and their kernels", make_devices},
    {"matmul", "Check and time A·B + X on random data", make_matmul},
    {"inspect", "List a checkpoint's tensors, and say which are 2:4", make_inspect},
    {"quantize", "Quantise or prune a Hugging Face model, with calibration", make_quantize},
    {"place", nullptr, make_place},
    {"compress", "Pack a checkpoint's 2:4 weights, pruning them on request", make_compress},
    {"decompress", "Unpack a checkpoint to dense weights that any tool opens", make_decompress},
    {"bench", "Time a model's own layers in every format", make_bench},
    {"layout", "Show which lane holds each element of a matrix instruction", make_layout},
};

int failed(std::string_view why) {
  std::cerr << "halftile: " << why << '\n';
  return 1;
}

int run(int argc, const char* const* argv) {
  const Invocation invocation = parse(argc, argv, kCommands);
  if (!invocation.command) return invocation.exit_status;
  Json json = Json::object();
  Report report{json};
  checkpoint::with_io_errors([&] { invocation.command->run(report); });
  // A path need not be UTF-8.
  std::cout << (invocation.json ? json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n' : report.text);
  if (!std::cout.flush()) return failed("cannot write the report");
  return report.failure.empty() ? 0 : failed("check failed: " + report.failure);
}

}  // namespace
}  // namespace halftile::cli

int main(int argc, char** argv) {
  namespace cli = halftile::cli;
  try {
    return cli::run(argc, argv);
  } catch (const cli::Interrupted& interrupted) {
    std::signal(interrupted.signal, SIG_DFL);
    std::raise(interrupted.signal);  // So that a calling shell stops too.
    return 1;
  } catch (const std::bad_alloc&) {
    return cli::failed("out of host memory");
  } catch (const std::exception& error) {
    return cli::failed(error.what());
  }
}
