#include "sweep.hpp"

#include <iostream>
#include <map>
#include <regex>

#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "core/fail.hpp"
#include "gpu/select/multiplier.hpp"
#include "implementation.hpp"
#include "kernels.hpp"
#include "measure/table.hpp"

namespace halftile::bench {

std::string sweep(const Workload& workload, const std::string& kernel, const std::string& pattern) {
  const Context context = workload.context(kernel);
  const detail::Problem problem =
      workload.ask(context, [](const auto&... all) { return detail::make_problem(all...); });
  const auto& multiplier = dynamic_cast<const gpu::Multiplier&>(*detail::backend(kGpu).multiplier);
  const std::string chosen = multiplier.kernel_name(problem, context);
  const std::regex wanted(pattern);
  std::multimap<double, measure::Table::Cells> by_time;
  std::string failure;
  for (const auto& candidate : multiplier.candidates(problem, context)) {
    const std::string name = candidate.name();
    if (!std::regex_search(name, wanted)) continue;
    try {
      const Implementation implementation = halftile_implementation(workload, name);
      const measure::Verdict verdict = check(implementation, workload);
      if (!verdict.passed() && failure.empty()) failure = name + ": " + verdict.failure;
      const double seconds = screen(implementation.job, {.seconds = 0.004, .rounds = 1});
      const char* remark = !verdict.passed() ? "FAILED" : name == chosen ? "chosen" : "";
      by_time.insert(
          {seconds, {measure::fixed(seconds * 1e6, 2), measure::fixed(candidate.microseconds, 2), name, remark}});
    } catch (const Error& error) {
      detail::fail(error.kind(), name, ": ", error.what());
    }
  }
  std::vector<measure::Table::Cells> rows;
  for (const auto& [seconds, cells] : by_time) rows.push_back(cells);
  constexpr auto kLeft = measure::Table::Align::left;
  const auto [m, n, k] = workload.shape;
  const std::string title = detail::concat(workload.kind.name, " ", m, "x", n, "x", k);
  std::cout << measure::Table({{"µs"}, {"predicted"}, {title, kLeft}, {"", kLeft}}).render(rows) << std::flush;
  return failure;
}

}  // namespace halftile::bench
