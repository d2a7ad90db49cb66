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
        "Packed weights become dense with zeros, and config.json loses its sparsity config.\n"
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
    conversion_.describe(input, tensors, true, report);
  }

  Conversion conversion_;
};

}  // namespace

std::unique_ptr<Command> make_decompress() { return std::make_unique<Decompress>(); }

}  // namespace halftile::cli
