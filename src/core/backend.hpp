// What a device must provide. Arguments reach a back end checked, and never empty.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <halftile/device.hpp>
#include <halftile/sparse.hpp>

#include "core/groups.hpp"
#include "core/multiplier.hpp"
#include "core/quantizer.hpp"

namespace halftile::detail {

/// The alignment of a `Buffer` and of scratch memory.
inline constexpr std::size_t kAlignment = 256;

/// Runs recorded calls some number of times, and returns the seconds that all of it took on the device.
using Replay = std::function<double(int times)>;

/// The part of a GPU that a CUDA context may use, which for a green context is less than all. Zeros on other devices.
struct Partition {
  int processors = 0;
  /// How many clusters of 1, 2, 4 and 8 blocks can be resident, with an SM for each block. Only known on Hopper.
  std::array<int, 4> max_active_clusters{};

  bool operator==(const Partition&) const = default;
};

/// Memory, order and time on one device.
class Runtime {
 public:
  virtual ~Runtime() = default;

  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) const = 0;
  virtual void release(std::byte* memory) const noexcept = 0;
  /// Memory for one call, which may be released as soon as that call is queued on the stream.
  [[nodiscard]] virtual std::byte* allocate_scratch(std::size_t bytes, void* stream) const = 0;
  virtual void release_scratch(std::byte* memory, void* stream) const noexcept = 0;
  /// Either side may be host memory. Returns when the copy is done.
  virtual void copy(void* to, const void* from, std::size_t bytes, void* stream) const = 0;
  virtual void synchronize(void* stream) const = 0;
  /// Records what `calls` queues on the stream that it is given: on a GPU, as a graph.
  [[nodiscard]] virtual Replay record(std::function<void(void* stream)> calls) const = 0;
  /// Runs `launches`, which queues work on the stream, with this device as the thread's current one, and then leaves
  /// the thread as it was. Scratch memory is taken and released inside it.
  virtual void as_current(void* stream, const std::function<void()>& launches) const = 0;
  /// Call it inside `as_current`.
  [[nodiscard]] virtual Partition partition() const { return {}; }
};

/// The caller's workspace if there is one, else memory that lasts for one call.
class Scratch {
 public:
  Scratch(const Runtime& runtime, std::size_t bytes, const Context& context);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::byte* data() const { return data_; }

  /// The workspace that holds `bytes` of scratch at any alignment.
  static std::size_t workspace_for(std::size_t bytes) { return bytes == 0 ? 0 : bytes + kAlignment - 1; }

 private:
  const Runtime* owner_ = nullptr;
  void* stream_;
  std::byte* data_ = nullptr;
};

/// Pruning and packing.
class Packer {
 public:
  virtual ~Packer() = default;

  virtual void prune(const PruneProblem& problem, const Context& context) const = 0;
  /// `row * source.groups() + group` of the first group that is not valid.
  [[nodiscard]] virtual std::optional<std::int64_t> first_invalid_group(const SparseSource& source,
                                                                        const Context& context) const = 0;
  /// Refuses a type that the packing cannot hold. It is called before any other function that takes a 2:4 matrix.
  [[nodiscard]] virtual std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType dtype) const = 0;
  virtual void pack(const SparseSource& source, std::byte* packed, const Context& context) const = 0;
  virtual void unpack(const SparseView& sparse, const SparseTarget& target, const Context& context) const = 0;
};

struct ReduceProblem;
struct MapProblem;
struct MatchProblem;

/// Reductions. The lines of a sum may be empty.
class Reducer {
 public:
  virtual ~Reducer() = default;

  /// The size of the `Scratch` that `reduce` takes.
  [[nodiscard]] virtual std::size_t scratch_bytes(const ReduceProblem& problem, const Context& context) const = 0;
  virtual void reduce(const ReduceProblem& problem, const Context& context) const = 0;
};

/// The byte operations of halftile/packed.hpp.
class ByteMath {
 public:
  virtual ~ByteMath() = default;

  virtual void map(const MapProblem& problem, const Context& context) const = 0;
  virtual void match(const MatchProblem& problem, const Context& context) const = 0;
};

/// One device. The other parts may refer to `runtime`.
struct Backend {
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Packer> packer;
  std::unique_ptr<Multiplier> multiplier;
  std::unique_ptr<Reducer> reducer{};
  std::unique_ptr<ByteMath> byte_math{};
  std::unique_ptr<Quantizer> quantizer{};
  std::unique_ptr<Prepacker> prepacker{};
};

/// The devices of one kind, by index. One that is present but not supported has null parts.
struct Platform {
  struct Slot {
    Backend backend;
    std::string refusal;
  };

  std::vector<Slot> slots;
  std::string why_empty;
};

Platform open_cpu();
Platform open_cuda();
Platform open_hip();
Platform open_emulator();

}  // namespace halftile::detail
