// The cost model's fitter, on timings that the model itself makes up from other coefficients.
#include <algorithm>
#include <fstream>
#include <sstream>

#include <gtest/gtest.h>

#include <halftile/error.hpp>

#include "gpu/hopper/variants.hpp"
#include "tuning/fit.hpp"
#include "tuning/host_kernels.hpp"
#include "tuning/regret.hpp"
#include "tuning/shortlist.hpp"

namespace halftile::tuning {
namespace {

constexpr gpu::Chip kHopperChip{132, 228 * 1024, 3.3e6, 50 << 20, {132, 66, 30, 15}};

/// A chip on which clusters are slow, so that other candidates win.
Coefficients other_hardware() {
  Coefficients truth;
  truth.multicast_launch_factor *= 2;
  truth.cluster_gpc_request *= 3;
  truth.split_k_column *= 4;
  return truth;
}

/// As a sweep would write them.
std::string made_up_timings(int cases) {
  namespace hopper = gpu::hopper;
  std::ostringstream out;
  write_chip(out, kHopperChip, "made up, with a comma");
  for (int index = 0; index < cases; ++index) {
    const Case product = random_case(Family::floats, 1, index);
    const detail::Problem problem = unallocated_problem(product);
    std::vector<Candidate> all = hopper_candidates(kHopperChip, problem);
    std::ranges::stable_sort(all, {}, &Candidate::microseconds);
    Comparison burst{kHopperChip, product, Load::burst, {}};
    for (const Candidate& one : shortlist(all, kUsualShortlist)) {
      const auto count = one.kernel->row.name == hopper::kTiledName ? hopper::tiled_work : hopper::streaming_work;
      const hopper::Work work = count(kHopperChip, one.orient(problem), one.config);
      burst.timings.push_back({short_name(one), hopper::unthrottled(other_hardware(), work)});
    }
    write_comparison(out, burst);
  }
  return out.str();
}

std::vector<Sample> samples_in(const std::string& text) {
  std::istringstream in(text);
  return make_samples(read_comparisons(in, "timings.csv"));
}

double held_out_regret(const std::vector<Sample>& samples, const Coefficients& coefficients) {
  double sum = 0;
  for (const Sample& sample : samples) {
    const auto true_cost = [&](const Coefficients& chooser) {
      return gpu::hopper::cost(other_hardware(), sample.candidates[choice(sample, chooser)].work);
    };
    if (sample.is_held_out()) sum += true_cost(coefficients) / true_cost(other_hardware()) - 1;
  }
  return sum / static_cast<double>(std::ranges::count_if(samples, &Sample::is_held_out));
}

TEST(Tuning, AFitImprovesTheChoiceOnHeldOutShapes) {
  const std::vector<Sample> samples = samples_in(made_up_timings(48));
  const double before = held_out_regret(samples, {});
  ASSERT_GT(before, 0.01);
  const Coefficients fitted = fit(samples, {});
  EXPECT_LT(held_out_regret(samples, fitted), before / 4);
  EXPECT_NEAR(fitted.split_k_column / other_hardware().split_k_column, 1, 0.1);
}

TEST(Tuning, AFitIgnoresHeldOutShapes) {
  std::vector<Sample> samples = samples_in(made_up_timings(6));
  const Coefficients with_all = fit(samples, {});
  ASSERT_GT(std::erase_if(samples, std::mem_fn(&Sample::is_held_out)), 0);
  EXPECT_EQ(values_of(fit(samples, {})), values_of(with_all));
}

TEST(Tuning, ScalesASecondRunToTheFirst) {
  const std::string start =
      "chip,132,233472,3300000,52428800,132,66,30,15,H100\ncase,burst,sparse,linear,plain,4096,1,4096\n";
  const std::vector<Sample> samples = samples_in(start + "s64x8s8,10\ngone,1\n" + start + "s128x8s8,30\ns64x8s8,20\n");
  ASSERT_EQ(samples.size(), 1);
  const auto added = std::ranges::find(samples[0].candidates, "s128x8s8", &Observation::name);
  ASSERT_NE(added, samples[0].candidates.end());
  EXPECT_DOUBLE_EQ(added->burst.value_or(0), 15);
  EXPECT_FALSE(added->is_baseline);
}

TEST(Tuning, RefusesMalformedTimings) {
  const std::string good = made_up_timings(1);
  for (const char* line : {"t64x64,-1", "t64x64,1x", "t64x64", "case,burst,sparse,linear,plain,1,2", "case,slow"}) {
    EXPECT_THROW(samples_in(good + line), Error) << line;
  }
  EXPECT_THROW(samples_in(good.substr(good.find("case"))), Error);
  EXPECT_THROW(fit({}, {}), Error);
}

TEST(Tuning, RewritesOnlyTheValuesOfTheHeader) {
  std::ostringstream file;
  file << std::ifstream(HALFTILE_SOURCE_DIR "/src/gpu/hopper/coefficients.hpp").rdbuf();
  EXPECT_EQ(with_values(file.str(), {}), file.str());
  EXPECT_NE(with_values(file.str(), {.next_tile = 1.23456}).find("  double next_tile = 1.235;\n"), std::string::npos);
  EXPECT_THROW(with_values(file.str() + "  double another = 1;\n", {}), Error);
}

}  // namespace
}  // namespace halftile::tuning
