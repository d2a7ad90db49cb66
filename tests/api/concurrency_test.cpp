// Many threads call the library at once. A program of its own, so that ThreadSanitizer needs no other test built, and
// so that the threads make the process's first calls.
#include <array>
#include <functional>
#include <future>
#include <latch>

#include <gtest/gtest.h>

#include <halftile/halftile.hpp>

#include "support/files.hpp"

namespace halftile::test {
namespace {

using enum DType;
using Job = std::function<std::string()>;

std::string text_of(const Buffer& buffer) { return {reinterpret_cast<const char*>(buffer.data()), buffer.size()}; }

/// Runs each job on four threads, all at once, and then alone.
void expect_same_bits(const std::vector<Job>& jobs) {
  const std::size_t count = 4 * jobs.size();
  std::latch start(static_cast<std::ptrdiff_t>(count));
  std::vector<std::future<std::string>> threads(count);
  for (std::size_t i = 0; i < count; ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      start.arrive_and_wait();
      return jobs[i / 4]();
    });
  }
  for (const auto& thread : threads) thread.wait();
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    const std::string alone = jobs[job]();
    for (std::size_t i = 4 * job; i < 4 * job + 4; ++i) EXPECT_TRUE(threads[i].get() == alone) << "job " << job;
  }
}

/// Shared operands. On the CPU they are large enough for each call to wake a team of its own.
class Operands {
 public:
  explicit Operands(Device device)
      : device_(device), side_(device == Device{} ? 768 : 64), bytes_(weight(f16, side_, side_, true).bytes) {}

  [[nodiscard]] ConstMatrixView matrix(std::int64_t rows, DType dtype = f16) const {
    return {bytes_.data(), dtype, rows, side_, side_, 1, device_};
  }
  [[nodiscard]] ConstMatrixView square() const { return matrix(side_); }
  [[nodiscard]] ConstArrayView array(DType dtype) const {
    return {bytes_.data(), dtype, {side_, 2 * side_ / size_of(dtype)}, {}, device_};
  }

  /// The bytes that `call` writes to a new result.
  [[nodiscard]] std::string array_result(DType dtype, const std::vector<std::int64_t>& shape,
                                         const std::function<void(const ArrayView&)>& call) const {
    std::int64_t bytes = size_of(dtype);
    for (const std::int64_t size : shape) bytes *= size;
    Buffer memory(bytes, device_);
    call({memory.data(), dtype, shape, device_});
    return text_of(memory);
  }
  [[nodiscard]] std::string matrix_result(std::int64_t rows, const std::function<void(MatrixView)>& call) const {
    return array_result(f16, {rows, side_}, [&](const ArrayView& out) {
      call({out.data, f16, rows, side_, side_, 1, device_});
    });
  }

 private:
  Device device_;
  std::int64_t side_;
  std::string bytes_;
};

TEST(ManyThreads, MakeTheFirstCalls) {
  expect_same_bits({[] { return describe(devices().back()); }, [] { return kernels(find_device("cpu")).front(); }});
}

class ManyThreadsOn : public testing::TestWithParam<const char*> {
 protected:
  const Device device = find_device(GetParam());
  const Operands data{device};
  const Context team{.threads = 3};
};

INSTANTIATE_TEST_SUITE_P(, ManyThreadsOn, testing::Values("cpu", "emulator:sm80"));

TEST_P(ManyThreadsOn, MultiplyWhileOthersCompress) {
  const ConstMatrixView dense = data.square();
  const SparseMatrix sparse = std::async(std::launch::async, [&] { return compress(dense, team); }).get();
  for (const std::string& kernel : kernels(device)) {
    const auto product = [&](const Operand& operand, std::int64_t tokens) -> Job {
      return [&, operand, tokens] {
        return data.matrix_result(tokens, [&](MatrixView y) {
          linear(data.matrix(tokens), operand, y, {.activation = Activation::gelu}, {.threads = 3, .kernel = kernel});
        });
      };
    };
    const auto repack = [&] {
      return data.matrix_result(dense.rows, [&](MatrixView out) {
        prune(dense.transposed(), out, {}, team);
        decompress(compress(out, team), out, team);
      });
    };
    SCOPED_TRACE(kernel);
    expect_same_bits({repack, product(sparse, 3), product(sparse, 48), product(dense, 3), product(dense, 48)});
  }
}

TEST_P(ManyThreadsOn, ReduceAndDoPackedMath) {
  const ConstArrayView x = data.array(f16);
  const ConstArrayView words = data.array(u32);
  const ConstMatrixView image = data.matrix(32, u8);
  const std::int64_t block_cols = image.cols / 16;
  const auto search = [&](const ArrayView& offsets) {
    std::vector<std::int32_t> costs(2 * block_cols);
    match_blocks(image, image, offsets, {costs.data(), i32, {2, block_cols}, device}, {.radius = 8}, team);
  };
  const auto job = [&](DType dtype, const std::vector<std::int64_t>& shape, const auto& call) -> Job {
    return [=, this] { return data.array_result(dtype, shape, call); };
  };
  expect_same_bits(
      {job(f32, {}, [&](const ArrayView& out) { sum(x, out, {}, team); }),
       job(i64, {x.shape[1]}, [&](const ArrayView& out) { argmax(x, out, 0, team); }),
       job(u32, words.shape, [&](const ArrayView& out) { packed::udot4(words, words, {}, out, false, team); }),
       job(u8, x.shape, [&](const ArrayView& out) { quantize_u8(x, out, 0.5, 9, team); }),
       job(i32, {2, block_cols, 2}, search)});
}

TEST(ManyThreads, ShareACheckpointReader) {
  const Scratch scratch;
  const Operands data({});
  const ConstMatrixView dense = data.square();
  CheckpointWriter writer(scratch / "f", std::array{TensorInfo{"w", "F16", {dense.rows, dense.cols}, true}});
  writer.write("w", compress(dense));
  writer.commit();
  const CheckpointReader reader(scratch / "f");
  expect_same_bits({[&] { return text_of(reader.read("w").data); }});
}

}  // namespace
}  // namespace halftile::test
