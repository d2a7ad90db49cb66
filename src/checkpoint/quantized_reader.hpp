// A quantised weight as any of the known tools stores it: which entries are its parts, and how they give its codes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/fields.hpp"
#include "checkpoint/schemes.hpp"

namespace halftile::checkpoint {

/// The entries of an open checkpoint.
struct EntrySource {
  /// Null if there is none of that name.
  std::function<const Entry*(const std::string&)> find;
  std::function<Buffer(const Entry&)> read;
  fs::path path;
};

/// P if the name is one that only a quantised layer P has, such as "P.qweight"; otherwise empty.
std::string_view quantized_module(std::string_view name);

/// Refuses an entry of a quantised model that belongs to no weight, but that is codes or would change a layer.
void refuse_stray_part(const Entry& entry, const EntrySource& source);

class StoredWeight {
 public:
  /// Finds the parts of the layer `module`, and checks their types and shapes. After this, the weight has at most
  /// eight codes for each byte of its parts, so a small file cannot ask for much memory.
  StoredWeight(std::string module, const Scheme& scheme, const EntrySource& source);

  /// Named "P.weight", and out x in.
  [[nodiscard]] const TensorInfo& info() const { return info_; }
  /// The first holds the codes.
  [[nodiscard]] const std::vector<Entry>& parts() const { return parts_; }

  [[nodiscard]] Tensor read(const EntrySource& source) const;

 private:
  enum class Form : std::uint8_t { plain, bitmask, packed, marlin, gptq, awq };

  template <class... Why>
  [[noreturn]] void wrong(const Why&... why) const;
  /// Makes an entry a part. `take` refuses a missing one.
  const Entry* try_take(const char* suffix, const EntrySource& source);
  const Entry& take(const char* suffix, const EntrySource& source);
  void expect(const Entry& entry, std::string_view dtype, const Shape& shape) const;
  void expect_scales(const Entry& entry, const Shape& shape) const;
  void set_shape(const Shape& shape);
  [[nodiscard]] Shape read_shape(const Entry& entry, const EntrySource& source) const;

  void find_codes(const EntrySource& source);
  void find_scales(const EntrySource& source);
  void find_zero_points(const EntrySource& source);
  void check_group_order(const EntrySource& source);
  void find_inputs(const EntrySource& source);

  void read_codes(Tensor& tensor, const EntrySource& source) const;
  void read_scales(Tensor& tensor, const EntrySource& source) const;
  void read_zero_points(Tensor& tensor, const EntrySource& source) const;

  /// GPTQ and AWQ store everything with the inputs first.
  [[nodiscard]] bool inputs_first() const { return form_ == Form::gptq || form_ == Form::awq; }

  std::string module_;
  fs::path path_;
  Scheme scheme_;
  Form form_ = Form::plain;
  TensorInfo info_;
  Shape blocks_;  ///< The shape of the scales.
  std::vector<Entry> parts_;
  Entry positions_;  ///< The bitmask, or marlin-24's sparsity metadata.
  Entry scales_;
  std::optional<Entry> zero_points_;
};

}  // namespace halftile::checkpoint
