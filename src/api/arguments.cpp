#include "api/arguments.hpp"

#include <cstdlib>
#include <utility>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "core/types.hpp"

namespace halftile::detail {
namespace {

// Far beyond any memory, and low enough that sums of a few byte offsets cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

bool product_fits(std::int64_t count, std::int64_t step) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(count, step, &product) && -kMaxElements <= product && product <= kMaxElements;
}

/// The bytes of a view: `outer.count` lines of `inner.count` runs of `run_bytes`, upwards from `start`.
struct Footprint {
  struct Axis {
    std::int64_t count;
    std::int64_t step_bytes;

    [[nodiscard]] std::int64_t reach() const { return (count - 1) * step_bytes; }
  };

  explicit Footprint(const ConstMatrixView& view)
      : start(reinterpret_cast<std::intptr_t>(view.data)), run_bytes(size_of(view.dtype)) {
    outer = upwards(view.rows, view.row_stride);
    inner = upwards(view.cols, view.col_stride);
    if (inner.count == 1 || (outer.count > 1 && outer.step_bytes < inner.step_bytes)) std::swap(inner, outer);
    if (inner.step_bytes == run_bytes) run_bytes *= std::exchange(inner, {1, 0}).count;
  }

  [[nodiscard]] std::int64_t line_bytes() const { return inner.reach() + run_bytes; }
  [[nodiscard]] std::int64_t end() const { return start + outer.reach() + line_bytes(); }
  [[nodiscard]] bool lines_are_apart() const { return outer.count == 1 || outer.step_bytes >= line_bytes(); }

  /// Whether any byte lies in [low, high). The lines must be apart.
  [[nodiscard]] bool meets(std::int64_t low, std::int64_t high) const {
    if (low >= end()) return false;
    const std::int64_t line = first_ending_after(low, start, outer, line_bytes());
    return first_ending_after(low, line, inner, run_bytes) < high;
  }

  std::int64_t start;
  std::int64_t run_bytes;
  Axis outer{};
  Axis inner{};

 private:
  Axis upwards(std::int64_t count, std::int64_t stride) {
    if (count == 1 || stride == 0) return {1, 0};
    if (stride < 0) start += (count - 1) * stride * run_bytes;
    return {count, std::abs(stride) * run_bytes};
  }

  /// The start of the first piece along an axis that ends after `low`; there must be one.
  static std::int64_t first_ending_after(std::int64_t low, std::int64_t first, Axis axis, std::int64_t piece_bytes) {
    if (low < first + piece_bytes) return first;
    return first + ((low - first - piece_bytes) / axis.step_bytes + 1) * axis.step_bytes;
  }
};

bool overlap(const ConstMatrixView& output, const ConstMatrixView& other) {
  if (is_empty(output) || is_empty(other)) return false;
  const Footprint written(output);
  const Footprint read(other);
  if (written.end() <= read.start || read.end() <= written.start) return false;
  for (std::int64_t line = 0; line < read.outer.count; ++line) {
    const std::int64_t first = read.start + line * read.outer.step_bytes;
    if (!written.meets(first, first + read.line_bytes())) continue;
    for (std::int64_t run = 0; run < read.inner.count; ++run) {
      const std::int64_t low = first + run * read.inner.step_bytes;
      if (written.meets(low, low + read.run_bytes)) return true;
    }
  }
  return false;
}

}  // namespace

std::string shape_of(const ConstMatrixView& view) { return concat(view.rows, "x", view.cols); }

ConstMatrixView as_view(std::span<const std::byte> bytes, Device device) {
  return {.data = bytes.data(), .dtype = DType::u8, .rows = 1, .cols = std::ssize(bytes), .device = device};
}

void check_packable(const char* what, std::int64_t rows, std::int64_t cols) {
  constexpr double kMaxPackedElements = 0x1p52;
  if (rows < 0 || cols < 0 || static_cast<double>(rows) * static_cast<double>(cols) > kMaxPackedElements) {
    fail(Error::Kind::value, what, " cannot be ", rows, "x", cols);
  }
}

Argument check_packed(const char* name, std::span<const std::byte> bytes, Device home, Device device) {
  const Argument packed{name, as_view(bytes, home)};
  check_input(packed, device);
  if (!bytes.empty() && reinterpret_cast<std::uintptr_t>(bytes.data()) % 16 != 0) {
    fail(Error::Kind::value, "the packed bytes of ", name, " must be aligned to 16 bytes");
  }
  return packed;
}

Argument check_sparse(const char* name, const SparseView& sparse, Device device) {
  const std::size_t bytes = packed_bytes(sparse.rows, sparse.cols, sparse.dtype, sparse.device);
  return check_packed(name, {static_cast<const std::byte*>(sparse.data), bytes}, sparse.device, device);
}

void check_input(const Argument& input, Device device) {
  const ConstMatrixView& view = input.view;
  if (!is_known(view.dtype))
    fail(Error::Kind::type, input.name, " has the unknown type ", static_cast<int>(view.dtype));
  if (view.rows < 0 || view.cols < 0) fail(Error::Kind::value, input.name, " has a negative size: ", shape_of(view));
  if (view.device != device) {
    fail(Error::Kind::value, input.name, " is on ", name(view.device), ", but this call runs on ", name(device),
         ": move all operands to one device");
  }
  if (is_empty(view)) return;
  if (!product_fits(view.rows, view.cols) || !product_fits(view.rows - 1, view.row_stride) ||
      !product_fits(view.cols - 1, view.col_stride)) {
    fail(Error::Kind::value, input.name, " spans more than 2^56 elements: ", shape_of(view), " with strides ",
         view.row_stride, " and ", view.col_stride);
  }
  if (view.data == nullptr) fail(Error::Kind::value, input.name, " has a null data pointer");
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    fail(Error::Kind::value, input.name, " is not aligned to its ", size_of(view.dtype), "-byte elements");
  }
}

void check_output(const Argument& output, Device device) {
  check_input(output, device);
  const ConstMatrixView& view = output.view;
  if (is_empty(view)) return;
  const bool repeats = (view.rows > 1 && view.row_stride == 0) || (view.cols > 1 && view.col_stride == 0);
  if (repeats || !Footprint(view).lines_are_apart()) {
    fail(Error::Kind::value, "the rows and columns of ", output.name, " overlap each other: ", shape_of(view),
         " with strides ", view.row_stride, " and ", view.col_stride);
  }
}

void check_shape(const Argument& argument, std::int64_t rows, std::int64_t cols) {
  if (argument.view.rows == rows && argument.view.cols == cols) return;
  fail(Error::Kind::value, argument.name, " must be ", rows, "x", cols, ", but is ", shape_of(argument.view));
}

void check_dtype(const Argument& argument, DType dtype) {
  if (argument.view.dtype == dtype) return;
  fail(Error::Kind::type, argument.name, " must be ", name(dtype), ", but is ", name(argument.view.dtype));
}

void check_float(const char* name, DType dtype) {
  if (!is_standard_float(dtype))
    fail(Error::Kind::type, name, " must be f16, bf16 or f32, but is ", halftile::name(dtype));
}

void check_multipliable(const char* name, DType dtype, Device device) {
  check_float(name, dtype);
  const Support support = backend(device).multiplier->supports(dtype);
  if (support) return;
  const bool on_cpu = static_cast<bool>(backend({}).multiplier->supports(dtype));
  fail(Error::Kind::type, name, " is ", halftile::name(dtype), on_cpu ? ", which only the CPU multiplies: " : ": ",
       support.reason, " for ", halftile::name(device));
}

void check_disjoint(const Argument& output, const Argument& other) {
  if (overlap(output.view, other.view)) fail(Error::Kind::value, output.name, " overlaps ", other.name, " in memory");
}

void check_same_or_disjoint(const Argument& output, const Argument& input) {
  const ConstMatrixView& out = output.view;
  const ConstMatrixView& in = input.view;
  const bool same = out.data == in.data && out.dtype == in.dtype &&
                    (out.rows == 1 || out.row_stride == in.row_stride) &&
                    (out.cols == 1 || out.col_stride == in.col_stride);
  if (!same && overlap(out, in)) {
    fail(Error::Kind::value, output.name, " overlaps ", input.name, " in memory without being exactly the same view");
  }
}

void check_context(const Context& context) {
  if (context.threads < 0) fail(Error::Kind::value, "threads must be 0 or more, but is ", context.threads);
}

void copy_between_devices(const Buffer& from, Buffer& to, const Context& context) {
  Buffer host(from.size());
  from.copy_to(host.bytes(), context);
  to.copy_from(host.bytes(), target_context(from.device(), context));
}

}  // namespace halftile::detail
