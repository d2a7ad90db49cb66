#include "tuning/timer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <numeric>

#include <halftile/sparse.hpp>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "tuning/shuffle.hpp"

namespace halftile::tuning {
namespace {

constexpr DType kType = DType::f16;
constexpr std::int64_t kPatternSide = 1024;
constexpr float kWeightDeviation = 1.0F / 64;

/// Launching a graph takes about 1% of this.
constexpr double kBurstMicroseconds = 500;
/// Recording a call takes longer than a short product does.
constexpr double kMaxBurstCalls = 96;
/// Several times any L2.
constexpr double kSustainedWeightBytes = 400e6;

Buffer packed_pool(Device device, std::size_t bytes) {
  Buffer pool(bytes, device);
  compress_into(measure::random_sparse(kType, kPatternSide, kPatternSide, 2, kWeightDeviation).to(device).view(),
                pool.bytes());
  measure::repeat_prefix(pool, packed_bytes(kPatternSide, kPatternSide, kType, device));
  return pool;
}

std::size_t bytes_of(const ConstMatrixView& view) {
  const std::int64_t elements = std::max(view.rows * view.row_stride, view.cols * view.col_stride);
  return kernel::round_up<std::size_t>(elements * size_of(view.dtype), detail::kAlignment);
}

std::size_t bytes_of_weight(const detail::Problem& problem) {
  const detail::Factor& a = problem.a;
  if (detail::is_code(a.dtype)) {
    return kernel::round_up(packed_bytes(a.rows, a.cols, problem.quantization.a, a.device), detail::kAlignment);
  }
  return a.is_packed() ? packed_bytes(a.rows, a.cols, a.dtype, a.device) : bytes_of(a);
}

/// The median of three rounds. Between two replays of one graph, the others flush L2.
std::vector<double> burst_seconds(const std::vector<detail::Replay>& graphs, std::span<const std::size_t> order) {
  std::vector<std::array<double, 3>> rounds(graphs.size());
  for (const std::size_t i : order) graphs[i](1);  // The first replay uploads the graph.
  for (std::size_t round = 0; round < 3; ++round) {
    for (std::size_t turn = 0; turn < order.size(); ++turn) {
      // Each round starts elsewhere, so that no graph keeps meeting the same phase of the clock.
      const std::size_t i = order[(turn + round * (order.size() / 3)) % order.size()];
      rounds[i].at(round) = graphs[i](1);
    }
  }
  std::vector<double> medians;
  for (std::array<double, 3>& seconds : rounds) {
    std::ranges::sort(seconds);
    medians.push_back(seconds[1]);
  }
  return medians;
}

/// The first quarter of a run lets the clock settle, and is not counted.
std::vector<double> sustained_seconds(const std::vector<detail::Replay>& graphs, std::span<const std::size_t> order) {
  std::vector<double> seconds(graphs.size());
  for (const std::size_t i : order) {
    const auto run_for = [&](double share, double each) {
      const int replays = static_cast<int>(std::clamp(share * Timer::kSustainedSeconds / each, 1.0, 1e3));
      return graphs[i](replays) / replays;
    };
    seconds[i] = run_for(0.75, run_for(0.25, graphs[i](1)));
  }
  return seconds;
}

}  // namespace

const gpu::Multiplier& multiplier_of(Device device) {
  const auto* multiplier = dynamic_cast<const gpu::Multiplier*>(detail::backend(device).multiplier.get());
  if (multiplier == nullptr) detail::fail(Error::Kind::value, "only a GPU has a cost model to tune");
  return *multiplier;
}

Buffer dense_pool(Device device, DType dtype, std::size_t bytes, float deviation) {
  const measure::Matrix pattern = measure::random_normal(dtype, kPatternSide, kPatternSide, 1, deviation);
  Buffer pool(bytes, device);
  pool.copy_from(pattern.bytes());
  measure::repeat_prefix(pool, pattern.bytes().size());
  return pool;
}

Timer::Timer(Device device, std::size_t operand_bytes)
    : device_(device),
      runtime_(*detail::backend(device).runtime),
      multiplier_(multiplier_of(device)),
      dense_weights_(dense_pool(device, kType, 2 * operand_bytes, kWeightDeviation)),
      packed_weights_(packed_pool(device, 2 * operand_bytes)),
      inputs_(dense_pool(device, kType, 2 * operand_bytes, 1)),
      result_(operand_bytes, device),
      quantized_weights_(2 * operand_bytes, device) {
  runtime_.as_current(nullptr, [&] { chip_ = multiplier_.chip(); });
}

void Timer::prepare_codes(const Case& product) {
  if (!product.is_quantized() || prepared_ == product) return;
  const auto [m, n, k] = product.shape;
  const QuantizedFormat format = product.format();
  const auto matrix = [&](Buffer& pool, std::int64_t rows) {
    return MatrixView{pool.data(), kType, rows, product.shape.k, product.shape.k, 1, device_};
  };
  if (!prepared_ || prepared_->format() != format || prepared_->shape.m != m || prepared_->shape.k != k) {
    if (format.sparse) prune(matrix(dense_weights_, m), matrix(result_, m));
    const Quantized codes = quantize(matrix(format.sparse ? result_ : dense_weights_, m), format);
    prepack_into(codes, format.sparse, quantized_weights_.bytes());
    measure::repeat_prefix(quantized_weights_,
                           kernel::round_up(packed_bytes(m, k, format, device_), detail::kAlignment));
  }
  tokens_.reset();
  if (product.has_quantized_tokens())
    tokens_ = quantize(matrix(inputs_, n), measure::usual_format(format.dtype, kType));
  prepared_ = product;
}

detail::Problem Timer::next_problem(const Case& product) {
  prepare_codes(product);
  const Buffer& pool = product.is_quantized() ? quantized_weights_
                       : product.is_sparse()  ? packed_weights_
                                              : dense_weights_;
  Addresses addresses{pool.data(), inputs_.data(), inputs_.data() + result_.size(), result_.data(), nullptr};
  if (product.has_quantized_tokens() && tokens_) {
    addresses.input = static_cast<const std::byte*>(tokens_->view().codes.data);
    addresses.token_scales = static_cast<const std::byte*>(tokens_->view().scales.data);
  }
  detail::Problem problem = problem_of(product, addresses, device_);
  const std::size_t weight_bytes = bytes_of_weight(problem);
  if (std::max({weight_bytes, bytes_of(problem.b), bytes_of(problem.d)}) > result_.size()) {
    detail::fail(Error::Kind::value, text_of(product), " has an operand of over ", result_.size(), " bytes");
  }
  problem.a.data = pool.data() + copies_used_++ % (pool.size() / weight_bytes) * weight_bytes;
  return problem;
}

std::vector<Candidate> Timer::candidates(const Case& product) {
  std::vector<Candidate> all = multiplier_.candidates(next_problem(product), {});
  std::ranges::stable_sort(all, {}, &Candidate::microseconds);
  return all;
}

// It launches the kernel itself, as choosing one by name would cost all the candidates again at each call.
detail::Replay Timer::record(const Case& product, const Candidate& candidate, int calls) {
  const gpu::KernelEntry& kernel = *candidate.kernel;
  const auto launch = [this, product, candidate](int count, void* stream) {
    runtime_.as_current(stream, [&] {
      for (int call = 0; call < count; ++call) {
        candidate.kernel->launch(chip_, candidate.orient(next_problem(product)), candidate.config, nullptr, stream);
      }
    });
  };
  if (kernel.scratch_bytes != nullptr &&
      kernel.scratch_bytes(candidate.orient(next_problem(product)), candidate.config) != 0) {
    detail::fail(Error::Kind::value, candidate.name(), " needs scratch memory, which the sweep does not provide");
  }
  launch(1, nullptr);  // A graph cannot load the kernel's code.
  runtime_.synchronize(nullptr);
  return runtime_.record([launch, calls](void* stream) { launch(calls, stream); });
}

Comparison Timer::compare(const Case& product, std::span<const Candidate> candidates, Load load) {
  double wanted_calls = std::min(kBurstMicroseconds / candidates.front().microseconds, kMaxBurstCalls);
  if (load == Load::sustained) {
    const auto weight_bytes = static_cast<double>(bytes_of_weight(next_problem(product)));
    wanted_calls = std::max(4 * wanted_calls, std::min(kSustainedWeightBytes / weight_bytes, 4 * kMaxBurstCalls));
  }
  const int calls = static_cast<int>(std::ceil(wanted_calls));

  std::vector<detail::Replay> graphs;
  for (const Candidate& candidate : candidates) {
    try {
      graphs.push_back(record(product, candidate, calls));
    } catch (const Error& error) {
      std::cerr << text_of(product) << " with " << candidate.name() << ": " << error.what() << '\n';
      runtime_.synchronize(nullptr);  // Throws again if that was a fault, after which nothing can run.
      return {chip_, product, load, {}};
    }
  }
  // The clock drifts, so the order must not follow the candidates' costs.
  std::vector<std::size_t> order(graphs.size());
  std::iota(order.begin(), order.end(), 0);
  shuffle(order, comparisons_++);
  const std::vector<double> seconds = (load == Load::burst ? burst_seconds : sustained_seconds)(graphs, order);

  Comparison comparison{chip_, product, load, {}};
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    comparison.timings.push_back({short_name(candidates[i]), 1e6 * seconds[i] / calls});
  }
  return comparison;
}

}  // namespace halftile::tuning
