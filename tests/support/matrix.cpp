#include "support/matrix.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "support/floats.hpp"

namespace halftile::test {
namespace {

using detail::concat;

constexpr std::size_t kGuardBytes = 256;

/// NaN in every float type, and not one that arithmetic makes.
std::uint32_t poison_of(DType dtype) {
  return dtype == DType::fp8 ? 0xffffffff : size_of(dtype) == 1 ? 0xa5a5a5a5 : 0xffa5ffa5;
}

/// The first few stretches of set flags, such as "0-7 16-23 30".
std::string stretches(const std::vector<bool>& flags) {
  constexpr int kMost = 12;
  std::string text;
  int count = 0;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (!flags[i]) continue;
    if (++count > kMost) return text + " ...";
    const std::size_t first = i;
    while (i + 1 < flags.size() && flags[i + 1]) ++i;
    text += i == first ? concat(" ", i) : concat(" ", first, "-", i);
  }
  return text;
}

void fill_with_poison(std::vector<std::uint8_t>& bytes, DType dtype) {
  std::size_t done = std::min<std::size_t>(2, bytes.size());
  for (std::size_t i = 0; i < done; ++i) bytes[i] = static_cast<std::uint8_t>(poison_of(dtype) >> (8 * i));
  for (; done < bytes.size(); done *= 2) std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
}

}  // namespace

Matrix::Matrix(Device device, DType dtype, std::int64_t rows, std::int64_t cols, Order order, Spacing spacing)
    : view_{.dtype = dtype, .rows = rows, .cols = cols, .device = device},
      row_major_(order == Order::row_major),
      lines_(row_major_ ? rows : cols),
      length_(row_major_ ? cols : rows) {
  plan(spacing);
  memory_ = Buffer(host_.size() + (lines_ - 1) * (device_line_stride_ - line_stride_) * size_of(dtype), device);
  view_.data = memory_.data() + origin_ * size_of(dtype);
  view_.row_stride = row_major_ ? device_line_stride_ : step_;
  view_.col_stride = row_major_ ? step_ : device_line_stride_;
  poison();
}

void Matrix::plan(Spacing spacing) {
  const std::int64_t vector = 16 / size_of(view_.dtype);
  const auto padded = [&](std::int64_t count) { return (count / vector + 1) * vector; };
  if (spacing == Spacing::spread) step_ = 3;
  line_stride_ = padded(length_ * step_);
  if (spacing == Spacing::contiguous || spacing == Spacing::bare) line_stride_ = length_;
  if (spacing == Spacing::odd_stride) line_stride_ += 1;
  if (spacing == Spacing::repeated) line_stride_ = 0;

  // A whole line of poison on either side catches a tile that overruns by one row or column.
  const std::int64_t margin = spacing == Spacing::bare ? 0 : padded(length_ * step_ + 64);
  origin_ = start_ = margin + (spacing == Spacing::shifted ? 1 : 0);
  host_.resize((start_ + (spacing == Spacing::repeated ? length_ : lines_ * line_stride_) + margin) *
               size_of(view_.dtype));

  if ((spacing == Spacing::flipped || spacing == Spacing::reversed) && lines_ * length_ != 0) {
    origin_ += (lines_ - 1) * line_stride_ + (spacing == Spacing::reversed ? length_ - 1 : 0);
    line_stride_ = -line_stride_;
    step_ = spacing == Spacing::reversed ? -1 : 1;
  }
  device_line_stride_ = spacing == Spacing::far ? padded((std::int64_t{1} << 31) / (lines_ - 2)) : line_stride_;
}

void Matrix::transfer(const std::function<void(std::byte*, std::uint8_t*, std::size_t)>& copy) {
  if (host_.empty()) return;
  if (device_line_stride_ == line_stride_) return copy(memory_.data(), host_.data(), host_.size());
  const std::int64_t size = size_of(view_.dtype);
  for (std::int64_t line = 0; line < lines_; ++line) {
    copy(memory_.data() + (start_ + line * device_line_stride_) * size, &host_[(start_ + line * line_stride_) * size],
         line_stride_ * size);
  }
}

void Matrix::upload() {
  const detail::Runtime& runtime = *detail::backend(view_.device).runtime;
  transfer([&](std::byte* device, std::uint8_t* host, std::size_t size) { runtime.copy(device, host, size, nullptr); });
}

void Matrix::download() {
  const detail::Runtime& runtime = *detail::backend(view_.device).runtime;
  transfer([&](std::byte* device, std::uint8_t* host, std::size_t size) { runtime.copy(host, device, size, nullptr); });
}

void Matrix::for_each(const Function<void>& visit) const {
  const std::int64_t lines = line_stride_ == 0 ? std::min<std::int64_t>(lines_, 1) : lines_;
#pragma omp parallel for if (lines * length_ > 20'000)
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t i = 0; i < length_; ++i) visit(row_major_ ? line : i, row_major_ ? i : line);
  }
}

void Matrix::fill(const Function<double>& value) {
  const int size = size_of(view_.dtype);
  for_each([&](std::int64_t row, std::int64_t col) {
    const std::uint32_t bits = encode(view_.dtype, value(row, col));
    std::uint8_t* element = &host_[index_of(row, col) * size];
    for (int byte = 0; byte < size; ++byte) element[byte] = static_cast<std::uint8_t>(bits >> (8 * byte));
  });
  upload();
}

void Matrix::poison() {
  fill_with_poison(host_, view_.dtype);
  upload();
}

std::int64_t Matrix::index_of(std::int64_t row, std::int64_t col) const {
  return origin_ + (row_major_ ? row * line_stride_ + col * step_ : col * line_stride_ + row * step_);
}

std::uint32_t Matrix::bits_at(std::int64_t index) const {
  const int size = size_of(view_.dtype);
  std::uint32_t bits = 0;
  for (int byte = 0; byte < size; ++byte) bits |= std::uint32_t{host_[index * size + byte]} << (8 * byte);
  return bits;
}

std::uint32_t Matrix::poison_bits() const { return poison_of(view_.dtype) & ~0U >> (32 - 8 * size_of(view_.dtype)); }

double Matrix::at(std::int64_t row, std::int64_t col) const { return decode(view_.dtype, bits_at(index_of(row, col))); }

bool Matrix::is_poison(std::int64_t row, std::int64_t col) const {
  return bits_at(index_of(row, col)) == poison_bits();
}

std::string Matrix::wrong_elements(const Function<bool>& is_right, const Function<double>& want) const {
  std::int64_t count = 0;
  std::int64_t unwritten = 0;
  std::int64_t top = view_.rows;
  std::int64_t bottom = 0;
  std::int64_t left = view_.cols;
  std::int64_t right = 0;
  std::vector<bool> rows(view_.rows);
  std::vector<bool> cols(view_.cols);
  std::string first_few;
  for (std::int64_t row = 0; row < view_.rows; ++row) {
    for (std::int64_t col = 0; col < view_.cols; ++col) {
      if (is_right(row, col)) continue;
      if (++count <= 4) first_few += concat(" (", row, ",", col, ")=", at(row, col), " want ", want(row, col));
      unwritten += is_poison(row, col) ? 1 : 0;
      rows[row] = true;
      cols[col] = true;
      top = std::min(top, row);
      bottom = row;
      left = std::min(left, col);
      right = std::max(right, col);
    }
  }
  return concat(count, " of ", view_.rows * view_.cols, " wrong (", unwritten, " unwritten) in rows ", top, "..",
                bottom, " cols ", left, "..", right, ":", first_few, ". Rows:", stretches(rows),
                ". Cols:", stretches(cols), ". ");
}

std::string Matrix::stray_writes() const {
  const std::int64_t pitch = std::max<std::int64_t>(std::abs(line_stride_), 1);
  const std::int64_t step = std::abs(step_);
  std::int64_t count = 0;
  std::int64_t first = 0;
  for (std::int64_t index = 0; index < std::ssize(host_) / size_of(view_.dtype); ++index) {
    const std::int64_t offset = index - start_;
    const std::int64_t within = offset % pitch;
    if (offset >= 0 && offset / pitch < lines_ && within < length_ * step && within % step == 0) {
      if (step == 1) index += length_ - 1;
    } else if (bits_at(index) != poison_bits() && count++ == 0) {
      first = index - origin_;
    }
  }
  return count == 0 ? "" : concat(count, " writes outside the matrix, the first at data[", first, "]. ");
}

std::string Matrix::faults(const Function<bool>& is_right, const Function<double>& want) {
  download();
  std::atomic<bool> wrong = false;
  for_each([&](std::int64_t row, std::int64_t col) {
    if (!wrong && !is_right(row, col)) wrong = true;
  });
  return (wrong ? wrong_elements(is_right, want) : "") + stray_writes();
}

std::string Matrix::faults(const Function<double>& want) {
  const auto is_right = [&](std::int64_t row, std::int64_t col) {
    const double value = want(row, col);
    return std::isnan(value) ? std::isnan(at(row, col)) && !is_poison(row, col) : at(row, col) == value;
  };
  return faults(is_right, want);
}

bool Matrix::untouched() {
  download();
  std::vector<std::uint8_t> fresh(host_.size());
  fill_with_poison(fresh, view_.dtype);
  return host_ == fresh;
}

RawMemory::RawMemory(Device device, std::size_t bytes, std::size_t offset)
    : memory_(offset + bytes + 2 * kGuardBytes, device), span_(memory_.bytes().subspan(kGuardBytes + offset, bytes)) {
  // All ones is NaN as a float, and a set flag or a full counter as an integer.
  memory_.copy_from(std::vector(memory_.size(), std::byte{0xff}));
}

bool RawMemory::is_garbage(std::size_t first, std::size_t last) const {
  std::vector<std::byte> host(last - first);
  detail::backend(memory_.device()).runtime->copy(host.data(), memory_.data() + first, host.size(), nullptr);
  return host == std::vector(host.size(), std::byte{0xff});
}

bool RawMemory::guards_intact() const {
  return is_garbage(0, span_.data() - memory_.data()) && is_garbage(memory_.size() - kGuardBytes, memory_.size());
}

bool RawMemory::untouched() const { return is_garbage(0, memory_.size()); }

}  // namespace halftile::test
