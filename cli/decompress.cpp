#include <nlohmann/json.hpp>

#include "checkpoint/tensor.hpp"
#include "conversion.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

/// What a quantised tensor becomes.
DType value_type(const checkpoint::Reader& input, const TensorInfo& tensor) {
  const DType of_scales = tensor.quantized ? tensor.quantized->scale_dtype : DType::f32;
  return input.config() ? input.config()->dtype.value_or(of_scales) : of_scales;
}

class Decompress : public Command {
  void declare(Arguments& arguments) override {
    conversion_.declare(arguments);
    arguments.explain(
        "Packed weights become dense with zeros, under the file names that other tools look for.\n"
        "Quantised weights become their values, in the type that the config names or else in that of their scales.\n"
        "Everything else is carried over. What pruning or rounding took does not come back.");
  }

  void run(Report& report) override {
    const checkpoint::Reader input = conversion_.open();
    std::vector<TensorInfo> tensors;
    std::vector<std::string> unpacked;
    std::vector<std::string> dequantized;
    std::size_t with_inputs = 0;
    for (const TensorInfo& tensor : input.tensors()) {
      tensors.push_back(checkpoint::dense_info(checkpoint::dequantized_info(tensor, value_type(input, tensor))));
      if (tensor.sparse) unpacked.push_back(tensor.name);
      if (tensor.quantized) dequantized.push_back(tensor.name);
      if (tensor.inputs) ++with_inputs;
    }
    conversion_.write(input, tensors, {}, [&](std::size_t i, Tensor tensor) {
      return checkpoint::to_dense(checkpoint::dequantized(std::move(tensor), value_type(input, input.tensors()[i])));
    });
    report.json["unpacked"] = unpacked;
    report.json["dequantized"] = dequantized;
    if (!unpacked.empty() || dequantized.empty())
      report.text = "Unpacked: " + count_text(unpacked.size(), "weight") + ".\n";
    if (!dequantized.empty()) report.text += "Dequantised: " + count_text(dequantized.size(), "weight") + ".\n";
    if (with_inputs != 0) {
      report.text += "The dense model does not quantise inputs, as " + count_text(with_inputs, "layer") + " did.\n";
    }
    report.json["adapter"] = input.has_adapter();
    if (input.has_adapter()) report.text += "The PEFT adapter is carried over, and not merged into the weights.\n";
    conversion_.describe(input, tensors, true, report);
  }

  Conversion conversion_{false};
};

}  // namespace

std::unique_ptr<Command> make_decompress() { return std::make_unique<Decompress>(); }

}  // namespace halftile::cli
