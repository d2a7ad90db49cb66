#include <nlohmann/json.hpp>

#include "core/join.hpp"
#include "measure/table.hpp"
#include "target.hpp"

namespace halftile::cli {
namespace {

using measure::Table;

class Devices : public Command {
  void declare(Arguments& arguments) override {
    arguments.explain("`matmul` and `bench` run on the default device unless they are given --device.");
  }

  void run(Report& report) override {
    const Device best = best_device();
    report.json["default"] = name(best);
    std::vector<Table::Cells> rows;
    for (const Device device : devices()) {
      const std::vector<std::string> names = kernels(device);
      report.json["devices"].push_back({{"name", name(device)}, {"description", describe(device)}, {"kernels", names}});
      rows.push_back({name(device) + (device == best ? " (default)" : ""), describe(device), detail::join(names, " ")});
    }
    constexpr auto kLeft = Table::Align::left;
    report.text = Table({{"device", kLeft}, {"hardware", kLeft}, {"kernels", kLeft}}).render(rows);
  }
};

}  // namespace

std::unique_ptr<Command> make_devices() { return std::make_unique<Devices>(); }

}  // namespace halftile::cli
