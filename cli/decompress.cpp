#include <nlohmann/json.hpp>

#include "checkpoint/tensor.hpp"
#include "conversion.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

class Decompress : public Command {
  void declare(Arguments& arguments) override {
    conversion_.declare(arguments);
    arguments.explain(
        "Packed weights become dense with zeros, under the file names that other tools look for.\n"
        "Everything else is carried over. Pruned values do not come back.");
  }

  void run(Report& report) override {
    const checkpoint::Reader input = conversion_.open();
    std::vector<TensorInfo> tensors;
    std::vector<std::string> unpacked;
    for (const TensorInfo& tensor : input.tensors()) {
      tensors.push_back(checkpoint::dense_info(tensor));
      if (tensor.sparse) unpacked.push_back(tensor.name);
    }
    conversion_.write(input, tensors, {},
                      [](std::size_t, Tensor tensor) { return checkpoint::to_dense(std::move(tensor)); });
    report.json["unpacked"] = unpacked;
    report.text = "Unpacked: " + count_text(unpacked.size(), "weight") + ".\n";
    report.json["adapter"] = input.has_adapter();
    if (input.has_adapter()) report.text += "The PEFT adapter is carried over, and not merged into the weights.\n";
    conversion_.describe(input, tensors, true, report);
  }

  Conversion conversion_{false};
};

}  // namespace

std::unique_ptr<Command> make_decompress() { return std::make_unique<Decompress>(); }

}  // namespace halftile::cli
