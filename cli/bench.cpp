#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include "bench_results.hpp"
#include "checkpoint/tensor.hpp"
#include "input.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "product.hpp"
#include "progress.hpp"
#include "selection.hpp"
#include "target.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using checkpoint::Role;
using measure::Matrix;

constexpr measure::Effort kEffort{0.1};

/// The example's values as a matrix of out x in.
Matrix load_weight(const Reader& input, const LayerGroup& group) {
  Tensor tensor = checkpoint::dequantized(input.read(group.example->name), group.dtype);
  tensor = checkpoint::convert(checkpoint::to_dense(std::move(tensor)), group.dtype);
  return measure::contiguous(checkpoint::weight_view(tensor, group.transposed));
}

/// The checkpoint's own format if it has these codes and a kernel takes it, and else the usual one.
QuantizedFormat weight_format(const LayerFormat& format, DType codes, const LayerGroup& group) {
  QuantizedFormat own = group.example->quantized.value_or(measure::usual_format(codes, group.dtype));
  own.sparse = format.sparse;
  const bool suits_tokens =
      !format.quantized_tokens || codes == DType::fp8 || (own.granularity.cols == 0 && !own.zero_points);
  return own.dtype == codes && suits_tokens ? own : measure::usual_format(codes, group.dtype, format.sparse);
}

/// By token, or in the groups that the checkpoint asks for.
QuantizedFormat token_format(DType codes, const LayerGroup& group) {
  const auto& own = group.example->inputs;
  return {codes, own && own->dtype == codes && own->granularity.cols != 0 ? own->granularity : Granularity::row()};
}

/// One of the model's weights, in each of the formats.
class Layer {
 public:
  Layer(const Reader& input, const LayerGroup& group, std::span<const LayerFormat> formats, Device device)
      : group_(group), formats_(formats), device_(device), dense_(load_weight(input, group)), pruned_(dense_.to({})) {
    prune(pruned_.view(), pruned_.view());
    for (const LayerFormat& format : formats) weights_.push_back(&find_or_store(format));
  }

  [[nodiscard]] LayerResults check_and_time(std::int64_t tokens, const Context& context) const {
    const Matrix x = measure::random_normal(group_.dtype, tokens, group_.in, 1);
    const Matrix input = x.to(device_);
    Matrix y(group_.dtype, tokens, group_.out, device_);
    std::deque<Quantized> codes;
    std::deque<Product> products;
    std::vector<measure::Job> jobs;
    LayerResults row{group_, tokens, {}};
    for (std::size_t i = 0; i < formats_.size(); ++i) {
      const Stored& weight = *weights_[i];
      if (!weight.rotation) {
        row.results.push_back({weight.bytes, "", {weight.refusal}, {NAN, NAN}});
        continue;
      }
      const Quantized* quantized = nullptr;
      if (formats_[i].quantized_tokens) {
        quantized = &codes.emplace_back(tokens, group_.in, token_format(weight.format.dtype, group_), device_);
      }
      Product& product = products.emplace_back(Operation::linear, *weight.rotation,
                                               quantized != nullptr ? Activations(quantized->view()) : input.view(),
                                               y.view(), Epilogue{}, context);
      if (quantized != nullptr) product.quantize_first(input.view(), codes.back().view());
      y.poison();
      product.run_and_wait();
      const measure::Verdict verdict = reference(weight, x, quantized).check(y.to({}).view());
      row.results.push_back({weight.bytes, product.kernel(), verdict});
      jobs.push_back(product.job());
    }
    const std::vector<measure::Timing> timings = measure::time_interleaved(device_, jobs, kEffort);
    for (std::size_t i = 0, next = 0; i < formats_.size(); ++i) {
      if (weights_[i]->rotation) row.results[i].timing = timings[next++];
    }
    return row;
  }

 private:
  struct Stored {
    /// Its type is a float one if it is not quantised.
    QuantizedFormat format;
    std::size_t bytes = 0;
    std::optional<Quantized> codes{};
    /// Absent if the weight cannot be quantised, for the reason below.
    std::optional<measure::Rotation> rotation{};
    std::string refusal{};
  };

  /// Formats that differ only in their tokens share their weights.
  const Stored& find_or_store(const LayerFormat& wanted) {
    const QuantizedFormat format = wanted.codes ? weight_format(wanted, *wanted.codes, group_)
                                                : QuantizedFormat{.dtype = group_.dtype, .sparse = wanted.sparse};
    if (const auto found = std::ranges::find(stored_, format, &Stored::format); found != stored_.end()) return *found;
    Stored& stored = stored_.emplace_back(Stored{format});
    const Matrix& values = format.sparse ? pruned_ : dense_;
    if (!wanted.codes) {
      stored.bytes = format.sparse ? packed_bytes(group_.out, group_.in, group_.dtype, device_) : values.bytes().size();
      stored.rotation = rotate(values, format.sparse, device_, measure::Fill::small);
      return stored;
    }
    stored.bytes = packed_bytes(group_.out, group_.in, format, device_);
    try {
      stored.codes = quantize(values.view(), format);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::value) throw;
      stored.refusal = error.what();
      return stored;
    }
    stored.rotation = rotate(*stored.codes, format.sparse, device_, measure::Fill::small);
    return stored;
  }

  /// `tokens` is null, or what a call made of `x`.
  [[nodiscard]] measure::Reference reference(const Stored& weight, const Matrix& x, const Quantized* tokens) const {
    if (!weight.codes) return {x.view(), (weight.format.sparse ? pruned_ : dense_).view().transposed()};
    const Matrix values = measure::dequantized(*weight.codes);
    const Matrix input = tokens != nullptr ? measure::dequantized(tokens->to({})) : x.to({});
    const DType dtype = tokens != nullptr ? weight.format.dtype : group_.dtype;
    return {input.view(), values.view().transposed(), {}, measure::product_error(dtype, group_.in, device_)};
  }

  LayerGroup group_;
  std::span<const LayerFormat> formats_;
  Device device_;
  Matrix dense_;
  Matrix pruned_;
  std::deque<Stored> stored_;
  std::vector<const Stored*> weights_;  ///< For each format.
};

/// The type that a tensor is multiplied in by default. Only its scales tell that of a quantised one.
std::optional<DType> own_type(const TensorInfo& tensor) {
  if (!tensor.quantized) return checkpoint::float_type(tensor.dtype);
  return tensor.quantized->scale_dtype == DType::f16 ? DType::f16 : DType::bf16;
}

bool holds_two_of_four(const Reader& input, const TensorInfo& tensor, bool transposed) {
  if (tensor.quantized) return checkpoint::is_two_of_four(input.read(tensor.name).quantized_view());
  return tensor.sparse || input.holds_two_of_four(tensor, transposed);
}

class Bench : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("CHECKPOINT", path_, "A safetensors file or a model folder, in any format");
    arguments.counts("--tokens", tokens_, "Rows of the layers' input (default: 1,16,512)");
    std::vector<std::string> names;
    names.reserve(kLayerFormats.size());
    for (const LayerFormat& format : kLayerFormats) names.emplace_back(format.name);
    arguments.choices("--formats", formats_, names, "Time only these beside dense, such as 2:4,int4,fp8xfp8-2:4");
    arguments.dtype(dtype_, "The type to multiply in (default: the weights' own); a GPU needs f16 or bf16");
    target_.declare(arguments);
    selection_.declare(arguments);
    arguments.explain(
        "Which format is fastest for this model on this machine? For each shape of linear layer and each token count,\n"
        "checks and times one of the model's own weights in every format, read from memory and not from a cache.\n"
        "int8xint8 and fp8xfp8 quantise the tokens too, which is counted. Weights are pruned and quantised for the\n"
        "timing only; the checkpoint is never changed.\n\n"
        "Example: halftile bench model --tokens 1,64 --dtype bf16");
  }

  [[nodiscard]] std::vector<LayerGroup> find_groups(const Reader& input, Device device) const {
    const std::vector<Role> roles = selection_.roles(input);
    std::map<std::tuple<std::int64_t, std::int64_t, DType>, LayerGroup> by_shape;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      const TensorInfo& tensor = input.tensors()[i];
      const std::optional<DType> stored = own_type(tensor);
      if (roles[i] == Role::other || !stored || std::ranges::count(tensor.shape, 0) != 0) continue;
      const bool transposed = roles[i] == Role::transposed_linear;
      const checkpoint::Shape shape =
          tensor.quantized ? tensor.shape : checkpoint::sparse_info(tensor, transposed).shape;
      const DType dtype = dtype_.value_or(*stored);
      check_dtype(dtype, device);
      LayerGroup& group = by_shape[{shape[0], shape[1], dtype}];
      ++group.count;
      if (!group.needs_pruning) continue;  // A weight that is 2:4 as it stands is the best example.
      if (tensor.quantized && group.example != nullptr) continue;  // To tell, it would be read whole.
      const bool needs_pruning = !holds_two_of_four(input, tensor, transposed);
      if (group.example == nullptr || !needs_pruning) {
        group = {shape[0], shape[1], dtype, group.count, &tensor, transposed, needs_pruning};
      }
    }
    if (by_shape.empty()) checkpoint::refuse(input.path(), "every chosen weight is empty");
    std::vector<LayerGroup> groups;
    groups.reserve(by_shape.size());
    for (const auto& [shape, group] : by_shape) groups.push_back(group);
    return groups;
  }

  [[nodiscard]] std::vector<LayerFormat> chosen_formats() const {
    std::vector<LayerFormat> formats;
    for (const LayerFormat& format : kLayerFormats) {
      if (formats.empty() || formats_.empty() || std::ranges::count(formats_, format.name) != 0)
        formats.push_back(format);
    }
    return formats;
  }

  void run(Report& report) override {
    std::ranges::sort(tokens_);
    tokens_.erase(std::unique(tokens_.begin(), tokens_.end()), tokens_.end());
    const Device device = target_.device();
    const Reader input = open_model(path_);
    refuse_adapter(input);
    const std::vector<LayerFormat> formats = chosen_formats();
    const std::vector<LayerGroup> groups = find_groups(input, device);
    std::vector<LayerResults> rows;
    {
      Progress progress("Timing", groups.size() * tokens_.size());
      for (const LayerGroup& group : groups) {
        const Layer layer(input, group, formats, device);
        for (const std::int64_t tokens : tokens_) {
          rows.push_back(layer.check_and_time(tokens, target_.context()));
          progress.advance(1);
        }
      }
    }

    report.json = {{"path", path_}, {"device", name(device)}, {"hardware", describe(device)}};
    report.text = device_text(device) + "\n\n";
    report_timings(formats, tokens_, rows, report);
    report_masks(input, report);
    if (std::ranges::any_of(groups, &LayerGroup::needs_pruning) && std::ranges::any_of(formats, &LayerFormat::sparse)) {
      report.text += "Weights that are not 2:4 were pruned for this timing only.\n";
    }
  }

  std::string path_;
  std::vector<std::int64_t> tokens_{1, 16, 512};
  std::vector<std::string> formats_;
  std::optional<DType> dtype_;
  Target target_;
  Selection selection_;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace halftile::cli
