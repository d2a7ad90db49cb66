#include "tuning/batches.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <ostream>
#include <regex>
#include <vector>

#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "core/fail.hpp"
#include "gpu/select/multiplier.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "measure/table.hpp"
#include "tuning/timer.hpp"

namespace halftile::tuning {
namespace {

constexpr DType kType = DType::bf16;
constexpr std::int64_t kPoolBytes = std::int64_t{1} << 31;

struct WeightForm {
  const char* name;
  DType dtype;
  bool sparse = false;
  bool quantizes_tokens = false;
};

constexpr std::array kKinds{WeightForm{"bf16", kType},
                            WeightForm{"2:4", kType, true},
                            WeightForm{"int4", DType::int4},
                            WeightForm{"int4-2:4", DType::int4, true},
                            WeightForm{"fp8", DType::fp8},
                            WeightForm{"fp8xfp8", DType::fp8, false, true},
                            WeightForm{"int8xint8", DType::int8, false, true}};

/// One expert stands for a layer without groups.
struct LayerShape {
  int experts;
  int chosen;
  std::int64_t rows;
  std::int64_t cols;
  bool is_gated;
};

constexpr std::array kLayers{
    LayerShape{128, 8, 1536, 2048, false}, LayerShape{128, 8, 2048, 768, false}, LayerShape{8, 2, 14336, 4096, false},
    LayerShape{8, 2, 4096, 14336, false},  LayerShape{64, 6, 1408, 2048, true},  LayerShape{1, 1, 14336, 4096, true},
    LayerShape{1, 1, 4864, 896, true},     LayerShape{1, 1, 2048, 7168, true},   LayerShape{1, 1, 11008, 4096, true}};

/// The members, and M, N and K.
constexpr std::array<std::array<std::int64_t, 4>, 6> kBatches{{{32, 1024, 1024, 128},
                                                               {256, 128, 128, 128},
                                                               {8, 2048, 2048, 2048},
                                                               {32, 1024, 128, 1024},
                                                               {96, 512, 512, 64},
                                                               {12, 760, 1160, 3000}}};

/// Each token goes to `chosen` different experts.
std::vector<std::int32_t> random_ends(const LayerShape& shape, int tokens) {
  std::vector<std::int32_t> ends(shape.experts);
  std::vector<int> order(shape.experts);
  std::iota(order.begin(), order.end(), 0);
  for (int draw = 0; draw < tokens * shape.chosen; ++draw) {
    const int place = draw % shape.chosen;
    std::swap(order[place], order[place + measure::random_word(tokens, draw) % (shape.experts - place)]);
    ++ends[order[place]];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return ends;
}

class BatchTimer {
 public:
  BatchTimer(Device device, const std::string& pattern, int candidates, double seconds, std::ostream& out)
      : device_(device),
        backend_(detail::backend(device)),
        pattern_(pattern),
        candidates_(candidates),
        seconds_(seconds),
        out_(out),
        floats_(dense_pool(device, kType, kPoolBytes, 1)),
        packed_(kPoolBytes, device),
        results_(kPoolBytes / 4, device) {}

  void time_layers(const WeightForm& kind, const LayerShape& shape) {
    std::optional<StackView> pool;
    for (const int tokens : {1, 16, 64, 256, 1024, 4096}) {
      const std::string name = detail::concat(shape.is_gated ? "gate " : "experts ", kind.name, " ", shape.experts, "x",
                                              shape.rows, "x", shape.cols, " at ", tokens);
      if (!std::regex_search(name, pattern_)) continue;
      if (!pool) pool = fill_pool(kind, shape);
      const std::vector<std::int32_t> ends = random_ends(shape, tokens);
      Buffer offsets(sizeof(std::int32_t) * ends.size(), device_);
      offsets.copy_from(std::as_bytes(std::span(ends)));
      const MatrixView x = matrix(floats_, ends.back(), shape.cols);
      const auto codes =
          kind.quantizes_tokens ? std::optional(quantize(x, measure::usual_format(kind.dtype, kType))) : std::nullopt;
      std::int64_t used = 0;
      const auto next_stack = [&] {
        const std::int64_t first = used++ % (pool->count / shape.experts) * shape.experts;
        return StackView{pool->at(first), shape.experts, pool->stride_bytes};
      };
      time(name, [&] {
        Layer layer{next_stack()};
        if (shape.is_gated) layer.up = next_stack();
        if (shape.experts > 1) layer.offsets = ConstArrayView{offsets.data(), DType::i32, {shape.experts}, {}, device_};
        return detail::make_problem(codes ? Activations(codes->view()) : Activations(x), layer,
                                    matrix(results_, x.rows, shape.rows),
                                    {.activation = shape.is_gated ? Activation::silu : Activation::none}, {});
      });
    }
  }

  void time_batch(std::int64_t count, std::int64_t m, std::int64_t n, std::int64_t k) {
    const std::string name = detail::concat("batch ", count, "x", m, "x", n, "x", k);
    if (!std::regex_search(name, pattern_)) return;
    const ArrayView d{results_.data(), kType, {count, m, n}, device_};
    const std::int64_t bytes = size_of(kType) * count * k * (m + n);
    std::int64_t used = 0;
    const auto next_factors = [&] { return floats_.data() + used++ % (kPoolBytes / bytes) * bytes; };
    time(name, [&] {
      const std::byte* a = next_factors();
      const std::byte* b = a + size_of(kType) * count * m * k;
      return detail::make_problem(ConstArrayView{a, kType, {count, m, k}, {}, device_},
                                  {b, kType, {count, k, n}, {}, device_}, d, {}, {});
    });
  }

 private:
  [[nodiscard]] MatrixView matrix(Buffer& pool, std::int64_t rows, std::int64_t cols) const {
    return {pool.data(), kType, rows, cols, cols, 1, device_};
  }

  /// As many weights as a pool holds, so that successive calls read theirs from memory.
  StackView fill_pool(const WeightForm& kind, const LayerShape& shape) {
    MatrixView values = matrix(floats_, shape.rows, shape.cols);
    if (kind.sparse) {
      prune(values, matrix(results_, shape.rows, shape.cols));
      values.data = results_.data();
    }
    Weight first = values;
    std::size_t bytes = shape.rows * shape.cols * size_of(kType);
    if (kind.dtype != kType) {
      const QuantizedFormat format = measure::usual_format(kind.dtype, kType, kind.sparse);
      first = prepack_into(quantize(values, format), kind.sparse, packed_.bytes());
      bytes = packed_bytes(shape.rows, shape.cols, format, device_);
    } else if (kind.sparse) {
      first = compress_into(values, packed_.bytes());
      bytes = packed_bytes(shape.rows, shape.cols, kType, device_);
    }
    const auto stride = static_cast<std::int64_t>(kernel::round_up(bytes, detail::kAlignment));
    measure::repeat_prefix(packed_, stride);
    return {first, kPoolBytes / stride, stride};
  }

  template <class NextProblem>
  void time(const std::string& name, NextProblem next_problem) {
    const gpu::Multiplier& multiplier = multiplier_of(device_);
    auto candidates = multiplier.candidates(next_problem(), {});
    std::ranges::stable_sort(candidates, {}, &gpu::Multiplier::Candidate::microseconds);
    candidates.resize(std::min<std::size_t>(candidates.size(), candidates_));
    out_ << name << '\n';
    for (const auto& candidate : candidates) {
      const auto launch = [&](int calls, void* stream) {
        backend_.runtime->as_current(stream, [&] {
          for (int i = 0; i < calls; ++i)
            candidate.kernel->launch(multiplier.chip(), candidate.orient(next_problem()), candidate.config, nullptr,
                                     stream);
        });
      };
      launch(1, nullptr);  // A graph cannot load the kernel's code.
      const int calls = std::clamp(static_cast<int>(500 / candidates.front().microseconds), 2, 32);
      const detail::Replay graph = backend_.runtime->record([&](void* stream) { launch(calls, stream); });
      const int replays = std::max(1, static_cast<int>(seconds_ / 2 / graph(1)));
      graph(replays);  // The clock settles.
      const double microseconds = 1e6 * graph(replays) / replays / calls;
      out_ << "  " << measure::fixed(microseconds, 2) << " us, predicted " << measure::fixed(candidate.microseconds, 2)
           << ": " << candidate.name() << (candidate.config.blocks_per_processor > 1 ? ", two on an SM\n" : "\n");
    }
    out_.flush();
  }

  Device device_;
  const detail::Backend& backend_;
  std::regex pattern_;
  int candidates_;
  double seconds_;
  std::ostream& out_;
  Buffer floats_;
  Buffer packed_;
  Buffer results_;
};

}  // namespace

void time_batches(Device device, const std::string& pattern, int candidates, double seconds, std::ostream& out) {
  BatchTimer timer(device, pattern, candidates, seconds, out);
  for (const auto& [count, m, n, k] : kBatches) timer.time_batch(count, m, n, k);
  for (const WeightForm& kind : kKinds) {
    for (const LayerShape& shape : kLayers) timer.time_layers(kind, shape);
  }
}

}  // namespace halftile::tuning
