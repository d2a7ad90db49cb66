#include "sweep.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <numeric>

#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "core/fail.hpp"
#include "gpu/select/multiplier.hpp"
#include "kernels.hpp"
#include "measure/random.hpp"
#include "measure/table.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {
namespace {

using Candidate = gpu::Multiplier::Candidate;

constexpr std::int64_t kPoolSide = 4096;
constexpr std::int64_t kPoolBytes = std::int64_t{1} << 31;
constexpr std::int64_t kFlushBytes = 250'000'000;
constexpr std::int64_t kMaxCopies = 48;
constexpr measure::Effort kHeat{0.006, 3};
constexpr measure::Effort kFinal{0.035, 7};
constexpr std::size_t kFinalists = 4;

Buffer make_pool(DType dtype, bool sparse) {
  Buffer pool(kPoolBytes, kGpu);
  if (sparse) {
    compress_into(measure::random_sparse(dtype, kPoolSide, kPoolSide, 1, 0.1F).to(kGpu).view(), pool.bytes());
  } else {
    pool.copy_from(measure::random_normal(dtype, kPoolSide, kPoolSide, 2, 0.1F).bytes());
  }
  measure::repeat_prefix(pool, sparse ? packed_bytes(kPoolSide, kPoolSide, dtype, kGpu) : 2 * kPoolSide * kPoolSide);
  return pool;
}

/// The best rated first, and at most `width` of a family.
std::vector<Candidate> shortlist(std::vector<Candidate> all, int width) {
  std::ranges::stable_sort(all, {}, &Candidate::predicted_microseconds);
  std::map<std::string, int> taken;
  std::vector<Candidate> kept;
  for (const Candidate& candidate : all) {
    const bool plausible = candidate.predicted_microseconds < 1.4 * all.front().predicted_microseconds + 8;
    if (plausible && taken[candidate.name.substr(0, candidate.name.find(':'))]++ < width) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace

Sweep::Sweep(DType dtype, int width, std::string kernel, std::ostream& log)
    : dtype_(dtype),
      width_(width),
      kernel_(std::move(kernel)),
      log_(log),
      dense_(make_pool(dtype, false)),
      packed_(make_pool(dtype, true)) {}

double Sweep::run(const Family& family, Shape shape) {
  const auto [m, n, k] = shape;
  const Buffer& pool = family.sparse ? packed_ : dense_;
  const auto weight_bytes =
      static_cast<std::int64_t>(family.sparse ? packed_bytes(m, k, dtype_, kGpu) : kernel::round_up(2 * m * k, 256));
  const std::string label = detail::concat(family.name, ",", m, ",", n, ",", k);
  if (std::max(weight_bytes, 2 * n * k) > kPoolBytes) {
    detail::fail(Error::Kind::value, "the sweep takes operands of up to ", kPoolBytes, " bytes: ", label);
  }

  const bool layer = family.is_layer();
  measure::Matrix result(dtype_, layer ? n : m, layer ? m : n, kGpu);
  const std::byte* input_data = dense_.data() + kPoolBytes - kernel::round_up(2 * n * k, 256);
  const ConstMatrixView input{input_data, dtype_, layer ? n : k, layer ? k : n, layer ? k : n, 1, kGpu};
  Epilogue epilogue{.activation = family.bias_gelu ? Activation::gelu : Activation::none, .beta = 0.5F};
  if (family.bias_gelu) epilogue.bias = ConstMatrixView{input_data, dtype_, 1, m, m, 1, kGpu};
  if (family.addend) epilogue.addend = result.view();
  const auto problem = [&](int copy) {
    const std::byte* data = pool.data() + copy * weight_bytes;
    const Operand weight = family.sparse ? Operand(SparseView{data, dtype_, shape.m, shape.k, kGpu})
                                         : ConstMatrixView{data, dtype_, shape.m, shape.k, shape.k, 1, kGpu};
    return detail::make_problem(family.operation, layer ? input : weight, layer ? weight : input, result.view(),
                                epilogue, {});
  };

  const auto& multiplier = dynamic_cast<const gpu::Multiplier&>(*detail::backend(kGpu).multiplier);
  const std::vector<Candidate> candidates = shortlist(multiplier.candidates(problem(0), {.kernel = kernel_}), width_);
  Buffer workspace(2 * (m * k + n * k) + (64 << 20), kGpu);
  std::vector<measure::Contender> contenders;
  for (const Candidate& candidate : candidates) {
    const auto call = [&](int copy, void* stream) {
      multiplier.multiply(problem(copy), {.stream = stream, .workspace = workspace.bytes(), .kernel = candidate.name});
    };
    contenders.push_back({call, static_cast<int>(std::min(kernel::ceil_div(kFlushBytes, weight_bytes), kMaxCopies))});
  }
  const std::vector<measure::Timing> timings = time_interleaved(kGpu, contenders, kHeat);

  for (std::size_t i = 0; i < candidates.size(); ++i) {
    log_ << label << ',' << candidates[i].name << ',' << candidates[i].predicted_microseconds << ','
         << 1e6 * timings[i].seconds << '\n';
  }
  log_.flush();

  // The least of many short timings is mostly the luckiest, so the leaders meet the default again.
  std::vector<std::size_t> places(candidates.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places.begin() + 1, places.end(), {}, [&](std::size_t i) { return timings[i].seconds; });
  places.resize(std::min(places.size(), kFinalists));
  std::vector<measure::Contender> finalists(places.size());
  std::ranges::transform(places, finalists.begin(), [&](std::size_t i) { return contenders[i]; });
  const std::vector<measure::Timing> finals = time_interleaved(kGpu, finalists, kFinal);
  const auto best = std::ranges::min_element(finals, {}, &measure::Timing::seconds);
  std::cout << label << ": " << candidates.front().name << ' ' << measure::fixed(1e6 * finals.front().seconds, 1)
            << " us, best " << candidates[places[best - finals.begin()]].name << ' '
            << measure::fixed(1e6 * best->seconds, 1) << " us\n";
  return finals.front().seconds / best->seconds;
}

}  // namespace halftile::bench
