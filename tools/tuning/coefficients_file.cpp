#include "tuning/coefficients_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <iomanip>
#include <sstream>

#include "core/fail.hpp"

namespace halftile::tuning {
namespace {

using Values = std::array<double, sizeof(Coefficients) / sizeof(double)>;

}  // namespace

std::vector<double> values_of(const Coefficients& coefficients) {
  const auto values = std::bit_cast<Values>(coefficients);
  return {values.begin(), values.end()};
}

Coefficients coefficients_of(const std::vector<double>& values) {
  Values array{};
  std::copy_n(values.begin(), array.size(), array.begin());
  return std::bit_cast<Coefficients>(array);
}

std::string with_values(const std::string& text, const Coefficients& coefficients) {
  const std::vector<double> values = values_of(coefficients);
  std::istringstream in(text);
  std::ostringstream out;
  std::size_t count = 0;
  for (std::string line; std::getline(in, line);) {
    const std::size_t equals = line.find(" = ");
    const bool is_coefficient = line.starts_with("  double ") && equals != std::string::npos && line.ends_with(';');
    if (is_coefficient && count++ < values.size()) {
      out << line.substr(0, equals) << " = " << std::setprecision(4) << values[count - 1] << ";\n";
    } else {
      out << line << '\n';
    }
  }
  if (count != values.size()) {
    detail::fail(Error::Kind::value, "the file has ", count, " coefficients, but this build has ", values.size());
  }
  return out.str();
}

}  // namespace halftile::tuning
