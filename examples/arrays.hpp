// What the examples on arrays share: their arguments, vectors on a device, and a timer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <halftile/buffer.hpp>
#include <halftile/kernel/targets.hpp>

namespace example {

/// Each example defines this, and is built once for each target. It throws if a result is wrong.
template <halftile::kernel::Target>
void run_on_arrays(halftile::Device device, std::int64_t count);

/// Times a call that moves this many bytes, and prints its speed.
void report_bandwidth(const std::string& label, halftile::Device device, double bytes,
                      const std::function<void()>& call);

template <class T>
class DeviceVector {
 public:
  DeviceVector(const std::vector<T>& values, halftile::Device device) : memory_(values.size() * sizeof(T), device) {
    memory_.copy_from(std::as_bytes(std::span(values)));
  }

  [[nodiscard]] T* data() { return reinterpret_cast<T*>(memory_.data()); }

  [[nodiscard]] std::vector<T> download() const {
    std::vector<T> values(memory_.size() / sizeof(T));
    memory_.copy_to(std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Throws unless the vector starts with these values.
  void check(const std::string& label, const std::vector<T>& want) const {
    const std::vector<T> got = download();
    for (std::size_t i = 0; i < want.size(); ++i) {
      if (got[i] == want[i]) continue;
      throw std::runtime_error(label + ": element " + std::to_string(i) + " is " + std::to_string(got[i]) + ", not " +
                               std::to_string(want[i]));
    }
  }

 private:
  halftile::Buffer memory_;
};

}  // namespace example
