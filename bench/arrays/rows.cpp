#include "rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <halftile/halftile.hpp>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "core/reduce_problem.hpp"
#include "measure/random.hpp"
#include "measure/rotation.hpp"

namespace halftile::bench {
namespace {

using detail::concat;
using Shape = std::vector<std::int64_t>;

/// Runs on memory that holds its inputs and then its outputs.
using Work = std::function<void(std::byte* memory, Device device, const Context& context)>;

/// One row: copies of its memory on the device, and the jobs that run on them.
class Race {
 public:
  /// The inputs repeat `pattern`.
  Race(const ArraySetup& setup, const measure::Matrix& pattern, std::size_t input_bytes, std::size_t output_bytes)
      : setup_(setup),
        input_bytes_(input_bytes),
        output_bytes_(output_bytes),
        host_(filled(pattern)),
        rotation_(host_.bytes(), setup.device),
        workspace_(input_bytes / 100 + 1'000'000, setup.device) {}

  void add(const std::string& name, const Work& work) {
    names_.push_back(name);
    const auto call = [=, this](int copy, void* stream) {
      work(memory(copy), setup_.device, {.stream = stream, .workspace = workspace_.bytes()});
    };
    jobs_.push_back({call, rotation_.copies()});
  }

  /// The first work added sets what is right.
  void add_checked(const std::string& name, const Work& work) {
    if (names_.empty()) work(host_.data(), {}, {.kernel = "portable"});
    add(name, work);
    passed_ &= std::ranges::equal(run_last(), host_.bytes().subspan(input_bytes_));
  }

  void add_sum_peer(const Peer& peer) {
    add(peer.name, [=, this](std::byte* memory, Device /*device*/, const Context& context) {
      peer.call({memory, input_bytes_}, memory + input_bytes_, context.stream);
    });
    if (!peer.has_result) return;
    float sums[2];
    std::memcpy(&sums[0], run_last().data(), sizeof(float));
    std::memcpy(&sums[1], host_.data() + input_bytes_, sizeof(float));
    passed_ &= std::abs(sums[0] - sums[1]) <= 1e-8 * static_cast<double>(input_bytes_);
  }

  /// It moves as many bytes as the work does, in aligned halves, and leaves the inputs random.
  void add_copy_peer(const Peer& peer) {
    add(peer.name,
        [peer, half = host_.size() / 512 * 256](std::byte* memory, Device /*device*/, const Context& context) {
          peer.call({memory, half}, memory + half, context.stream);
        });
  }

  void finish(const std::string& work) {
    setup_.report({work, static_cast<double>(host_.size()), names_,
                   measure::time_interleaved(setup_.device, jobs_, setup_.effort), passed_});
  }

 private:
  [[nodiscard]] Buffer filled(const measure::Matrix& pattern) const {
    Buffer buffer(input_bytes_ + output_bytes_);
    const std::size_t period = std::min(pattern.bytes().size(), buffer.size());
    buffer.copy_from(pattern.bytes().first(period));
    measure::repeat_prefix(buffer, period);
    return buffer;
  }

  [[nodiscard]] std::byte* memory(int copy) const { return const_cast<std::byte*>(rotation_.data(copy)); }

  /// The outputs of the latest job, which start as poison.
  [[nodiscard]] std::vector<std::byte> run_last() const {
    const detail::Runtime& runtime = *detail::backend(setup_.device).runtime;
    std::vector<std::byte> outputs(output_bytes_, std::byte{0xff});
    runtime.copy(memory(0) + input_bytes_, outputs.data(), output_bytes_, nullptr);
    jobs_.back().call(0, nullptr);
    runtime.copy(outputs.data(), memory(0) + input_bytes_, output_bytes_, nullptr);
    return outputs;
  }

  const ArraySetup& setup_;
  std::size_t input_bytes_;
  std::size_t output_bytes_;
  Buffer host_;
  measure::Rotation rotation_;
  Buffer workspace_;
  std::vector<std::string> names_;
  std::vector<measure::Job> jobs_;
  bool passed_ = true;
};

measure::Matrix normal_values(DType dtype) { return measure::random_normal(dtype, 1, 1'000'002, 1); }

/// A reduction of a view of a row's inputs, which it fills without gaps.
struct Reducing {
  Reduction reduction;
  DType dtype;
  Shape shape;
  ReducedAxes axes{};
  Shape strides{};

  [[nodiscard]] Shape out_shape() const {
    Shape kept = axes.listed ? shape : Shape{};
    for (const int axis : axes.listed.value_or(std::vector<int>{})) kept[axis] = 1;
    return kept;
  }

  /// Rounded up, so that the outputs after them are aligned.
  [[nodiscard]] std::size_t input_bytes() const { return (count_of(shape) * size_of(dtype) + 7) / 8 * 8; }

  [[nodiscard]] Race race(const ArraySetup& setup) const {
    // As f64, pairs of f32 are finite too.
    return {setup, normal_values(size_of(dtype) == 2 ? dtype : DType::f32), input_bytes(),
            static_cast<std::size_t>(count_of(out_shape()) * size_of(result_dtype(reduction, dtype)))};
  }

  /// `shares` is that of `ReduceProblem`.
  [[nodiscard]] Work work(int shares = 0) const {
    return [*this, shares, kept = out_shape()](std::byte* memory, Device device, const Context& context) {
      const ConstArrayView x{memory, dtype, shape, strides, device};
      const ArrayView out{memory + input_bytes(), result_dtype(reduction, dtype), kept, device};
      if (shares == 0) return reduce(reduction, x, out, axes, context);
      detail::ReduceProblem problem = detail::make_problem(reduction, x, out, axes, context);
      problem.shares = shares;
      detail::backend(device).reducer->reduce(problem, context);
    };
  }

  static std::int64_t count_of(const Shape& sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
  }
};

void run_reduction(const ArraySetup& setup, const std::string& work, const Reducing& reducing) {
  Race race = reducing.race(setup);
  race.add_checked("halftile", reducing.work());
  const bool is_f32_sum = reducing.reduction == Reduction::sum && reducing.dtype == DType::f32 && !reducing.axes.listed;
  for (const Peer& peer : setup.peers.sums) {
    if (is_f32_sum || !peer.has_result) race.add_sum_peer(peer);
  }
  for (const int shares : setup.shares) race.add_checked(concat("/", shares), reducing.work(shares));
  race.finish(work);
}

/// Beside the sum of the same memory as a contiguous array, whose bits differ.
void run_permuted_sum(const ArraySetup& setup, const std::string& work, DType dtype, const Shape& shape,
                      const Shape& strides) {
  const Reducing permuted{Reduction::sum, dtype, shape, {}, strides};
  Race race = permuted.race(setup);
  race.add_checked("halftile", permuted.work());
  race.add("contiguous", Reducing{Reduction::sum, dtype, shape}.work());
  race.finish(concat("sum ", name(dtype), " ", work));
}

using View = const ConstArrayView&;
using Function = std::function<void(View a, View b, View c, const ArrayView& out, const Context& context)>;

/// `inputs` has one type or three.
void run_function(const ArraySetup& setup, const std::string& name, const std::vector<DType>& inputs, DType output,
                  const Function& function) {
  constexpr std::int64_t kCount = 1 << 24;
  std::size_t bytes = 0;
  for (const DType dtype : inputs) bytes += kCount * size_of(dtype);
  // As f32 too, pairs of f16 are finite.
  Race race(setup, normal_values(name == "fdot2" ? DType::f16 : DType::f32), bytes, kCount * size_of(output));
  race.add_checked("halftile", [&](std::byte* memory, Device device, const Context& context) {
    ConstArrayView views[3];
    for (std::size_t i = 0; i < inputs.size(); memory += kCount * size_of(inputs[i++])) {
      views[i] = {memory, inputs[i], {kCount}, {}, device};
    }
    function(views[0], views[1], views[2], {memory, output, {kCount}, device}, context);
  });
  for (const Peer& peer : setup.peers.copies) race.add_copy_peer(peer);
  race.finish(name + " 2^24");
}

/// Activations as a layer quantises them: asynchronously, with f32 scales. `group` is 0 for a whole token.
/// `gap` elements lie between the rows of the values.
void run_tokens(const ArraySetup& setup, DType from, DType to, std::int64_t tokens, std::int64_t cols,
                std::int64_t group, std::int64_t gap = 0) {
  const Granularity granularity = Granularity::group(group);
  const std::int64_t count = tokens * cols;
  const std::int64_t groups = granularity.scale_cols(cols);
  const std::int64_t value_bytes = 2 * tokens * (cols + gap);
  Race race(setup, normal_values(from), value_bytes, count + 4 * tokens * groups);
  race.add_checked("halftile", [&](std::byte* memory, Device device, const Context& context) {
    const MatrixView codes{memory + value_bytes, to, tokens, cols, cols, 1, device};
    const MatrixView scales{memory + value_bytes + count, DType::f32, tokens, groups, groups, 1, device};
    quantize_into({memory, from, tokens, cols, cols + gap, 1, device}, {codes, scales, {}, granularity},
                  {.check_finite = false}, context);
  });
  for (const Peer& peer : setup.peers.copies) race.add_copy_peer(peer);
  race.finish(concat(name(from), " to ", name(to), " ", tokens, "x", cols, group == 0 ? "" : concat(" by ", group),
                     gap == 0 ? "" : ", sliced"));
}

constexpr std::int64_t kCols = 1920;
using Scene = std::function<std::uint64_t(int frame, std::int64_t y, std::int64_t x)>;

void run_search(const ArraySetup& setup, const std::string& name, const Scene& scene, std::int64_t rows) {
  measure::Matrix frames(DType::u8, 2 * rows, kCols);
  for (std::int64_t i = 0; i < 2 * rows * kCols; ++i) {
    frames.bytes()[i] = static_cast<std::byte>(scene(i < rows * kCols ? 0 : 1, i / kCols % rows, i % kCols));
  }
  const auto image = [&](const std::byte* memory, int index, Device device) {
    return ConstMatrixView{memory + index * rows * kCols, DType::u8, rows, kCols, kCols, 1, device};
  };
  for (const int block : {16, 8}) {
    const Shape grid{(rows + block - 1) / block, kCols / block};
    const auto offsets = [&](std::byte* memory) { return reinterpret_cast<std::int32_t*>(memory + 2 * rows * kCols); };
    const auto costs = [&](std::byte* memory) { return offsets(memory) + 2 * grid[0] * grid[1]; };
    Race race(setup, frames, 2 * rows * kCols, 3 * grid[0] * grid[1] * sizeof(std::int32_t));
    race.add_checked("halftile", [&](std::byte* memory, Device device, const Context& context) {
      match_blocks(image(memory, 0, device), image(memory, 1, device),
                   {offsets(memory), DType::i32, {grid[0], grid[1], 2}, device},
                   {costs(memory), DType::i32, grid, device}, {.block = block}, context);
    });
#ifdef HALFTILE_WITH_X264
    if (setup.device == Device{}) {
      race.add_checked("x264", [&](std::byte* memory, Device device, const Context& /*context*/) {
        x264_search(image(memory, 0, device), image(memory, 1, device), {.block = block}, offsets(memory),
                    costs(memory));
      });
    }
#endif
    race.finish(concat("match ", rows, "p ", name, " block ", block));
  }
}

}  // namespace

void run_sums(const ArraySetup& setup) {
  for (const int bits : measure::is_gpu(setup.device) ? std::vector{20, 24, 28} : std::vector{24}) {
    run_reduction(setup, concat("sum 2^", bits), {Reduction::sum, DType::f32, {std::int64_t{1} << bits}});
  }
}

void run_transposed(const ArraySetup& setup) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    for (const Shape& shape : {Shape{4096, 4096}, Shape{4099, 4097}, Shape{5000, 3000}, Shape{160001, 100},
                               Shape{100, 160001}, Shape{5000001, 3}, Shape{3, 5000001}}) {
      run_permuted_sum(setup, concat(shape[0], "x", shape[1], " transposed"), dtype, shape, {1, shape[0]});
    }
    run_permuted_sum(setup, "200x250x300 transposed", dtype, {200, 250, 300}, {1, 200, 200 * 250});
    run_permuted_sum(setup, "64x80x3136 channels last", dtype, {64, 80, 3136}, {80 * 3136, 1, 80});
  }
}

void run_axes(const ArraySetup& setup) {
  for (const Shape& shape : {Shape{4096, 4096}, Shape{64, 131072}, Shape{1048576, 8}}) {
    for (const int axis : {0, 1}) {
      const std::string where = concat(shape[0], "x", shape[1], " axis ", axis);
      run_reduction(setup, "sum " + where, {Reduction::sum, DType::f32, shape, axis});
      run_reduction(setup, "argmax " + where, {Reduction::argmax, DType::f32, shape, axis});
    }
  }
  run_reduction(setup, "sum 64x64x4096 axes 0, 2", {Reduction::sum, DType::f32, {64, 64, 4096}, {0, 2}});
  run_reduction(setup, "sum 64x64x64x64 axes 0, 2", {Reduction::sum, DType::f32, {64, 64, 64, 64}, {0, 2}});
}

void run_types(const ArraySetup& setup) {
  using enum DType;
  for (const DType dtype : {f64, bf16, i64, int8, boolean}) {
    for (const int axis : {0, 1}) {
      const std::string where = concat(name(dtype), " 4096x4096 axis ", axis);
      run_reduction(setup, "mean " + where, {Reduction::mean, dtype, {4096, 4096}, axis});
      run_reduction(setup, "argmax " + where, {Reduction::argmax, dtype, {4096, 4096}, axis});
    }
  }
}

void run_packed(const ArraySetup& setup) {
  using enum DType;
  const auto clamped = [](auto dot) {
    return [dot](View a, View b, View acc, const ArrayView& out, const Context& context) {
      dot(a, b, acc, out, true, context);
    };
  };
  run_function(setup, "sad_u8", {u32, u32, u32}, u32, packed::sad_u8);
  run_function(setup, "sad_hi_u8", {u32, u32, u32}, u32, packed::sad_hi_u8);
  run_function(setup, "msad_u8", {u32, u32, u32}, u32, packed::msad_u8);
  run_function(setup, "qsad_pk_u16_u8", {u64, u32, u64}, u64, packed::qsad_pk_u16_u8);
  run_function(setup, "mqsad_pk_u16_u8", {u64, u32, u64}, u64, packed::mqsad_pk_u16_u8);
  run_function(setup, "udot4", {u32, u32, u32}, u32, clamped(packed::udot4));
  run_function(setup, "sdot4", {u32, u32, i32}, i32, clamped(packed::sdot4));
  run_function(setup, "fdot2", {u32, u32, f32}, f32, packed::fdot2);
  run_function(setup, "cvt_pk_u8_f32", {f32, u32, u32}, u32, packed::cvt_pk_u8_f32);
  run_function(setup, "quantize_u8", {f32}, u8,
               [](View x, View /*b*/, View /*c*/, const ArrayView& out, const Context& context) {
                 quantize_u8(x, out, 0.02F, 128, context);
               });
}

void run_quantize(const ArraySetup& setup) {
  using enum DType;
  for (const std::int64_t tokens : {16, 4096}) {
    for (const std::int64_t cols : {4096, 14336}) {
      for (const DType from : {f16, bf16}) {
        run_tokens(setup, from, int8, tokens, cols, 0);
        run_tokens(setup, from, fp8, tokens, cols, 0);
        run_tokens(setup, from, fp8, tokens, cols, 128);
      }
    }
    for (const std::int64_t cols : {768, 896, 1152, 5120, 18944, 28672, 1150, 4100, 5001, 11009})
      run_tokens(setup, bf16, fp8, tokens, cols, 0);
    run_tokens(setup, bf16, fp8, tokens, 4100, 128);
    run_tokens(setup, bf16, fp8, tokens, 4096, 0, 1);
    run_tokens(setup, bf16, int8, tokens, 14336, 0, 1);
  }
}

void run_match(const ArraySetup& setup) {
  const std::int64_t rows = measure::is_gpu(setup.device) ? 1080 : 1088;  // x264 has no clipped blocks.
  // In noise no offset stands out, so the CPU can drop none early.
  const Scene noise = [](int frame, std::int64_t y, std::int64_t x) {
    return measure::random_word(frame, y * kCols + x);
  };
  const Scene pan = [&](int frame, std::int64_t y, std::int64_t x) {
    const auto patches = [&](int size) { return noise(size, (y + 3 * frame) / size, (x + 5 * frame) / size); };
    return patches(16) % 128 + patches(4) % 64 + patches(1) % 32 + noise(frame + 100, y, x) % 8;
  };
  run_search(setup, "noise", noise, rows);
  run_search(setup, "pan", pan, rows);
}

}  // namespace halftile::bench
