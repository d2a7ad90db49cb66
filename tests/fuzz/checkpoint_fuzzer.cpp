// Any files are either refused with an `Error`, or can be read, packed, written again and read back unchanged.
// Run it in a folder of its own as `halftile_checkpoint_fuzzer corpus`; it writes its seeds there.
#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <stdexcept>

#include "checkpoint/parts.hpp"
#include "checkpoint/rewrite.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/writer.hpp"
#include "fuzz/input.hpp"

namespace halftile::test {
namespace {

using checkpoint::Reader;

/// libFuzzer reports any exception that reaches it, and saves the input.
void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

template <class Action>
bool succeeds(const Action& action) {
  try {
    checkpoint::with_io_errors(action);
    return true;
  } catch (const Error& error) {
    require(error.kind() != Error::Kind::memory, "a small file asks for much memory");
    return false;
  }
}

bool same(Tensor a, Tensor b) {
  return a.info == b.info && std::ranges::equal(a.data.bytes(), b.data.bytes()) &&
         std::ranges::equal(a.bitmask.bytes(), b.bitmask.bytes()) &&
         std::ranges::equal(a.scales.bytes(), b.scales.bytes()) &&
         std::ranges::equal(a.zero_points.bytes(), b.zero_points.bytes());
}

bool is_named_as_a_part(const TensorInfo& info) {
  return std::ranges::any_of(checkpoint::kPartSuffixes, [&](auto suffix) { return info.name.ends_with(suffix); });
}

void use_matrix(const Reader& reader, const TensorInfo& info) {
  if (info.sparse) compress(reader.read(info.name).sparse_view());
  for (const bool transposed : {false, true}) {
    if (!info.sparse) static_cast<void>(reader.holds_two_of_four(info, transposed));
    Tensor dense = checkpoint::to_dense(reader.read(info.name));
    checkpoint::prune_in_place(dense, transposed);
    checkpoint::check_bitmask(checkpoint::to_sparse(std::move(dense), transposed));
  }
}

/// Whatever form it had, it comes back the same from the form that we write.
void use_quantized(Tensor tensor, const fs::path& file) {
  static_cast<void>(checkpoint::is_two_of_four(tensor.quantized_view()));
  succeeds([&] { prepack(tensor.quantized_view()); });
  tensor.info.name = "p.weight";
  checkpoint::Writer(file, std::array{tensor.info}, {}).write(tensor.info.name, tensor.quantized_view());
  Tensor copy = Reader(file).read(tensor.info.name);
  require(same(std::move(copy), std::move(tensor)), "the quantised copy differs");
  fs::remove(file);
}

/// Whether the files were accepted.
bool exercise(std::string_view input) {
  const Scratch scratch;
  const fs::path path = unpack(input, scratch);
  std::optional<Reader> opened;
  const auto read_all = [&] {
    for (const TensorInfo& info : opened.emplace(path, ReadOptions{.apply_masks = true}).tensors())
      static_cast<void>(opened->read(info.name));
  };
  if (!succeeds(read_all) || !opened) return false;
  const Reader& reader = *opened;

  for (const Reader::Shard& shard : reader.shards()) {
    require(fs::equivalent(shard.file.path().parent_path(), scratch / "model"), "a shard lies outside the folder");
  }
  for (const TensorInfo& info : reader.tensors()) {
    if (checkpoint::is_float_matrix(info)) use_matrix(reader, info);
    if (info.quantized) use_quantized(reader.read(info.name), scratch / "quantized");
  }

  // `rewrite` may refuse such a model, since the config that it writes makes that tensor a part. So may a name that the
  // reader derived from a mask or from the unstructured form.
  const bool has_derived_names = !reader.masked().empty() || input.find(".row_offsets") != std::string_view::npos;
  if ((reader.config() || has_derived_names) && std::ranges::any_of(reader.tensors(), is_named_as_a_part)) return true;
  std::vector<TensorInfo> tensors;
  for (const TensorInfo& info : reader.tensors()) tensors.push_back(checkpoint::dequantized_info(info, DType::f32));
  const auto read = [&](std::size_t i) { return checkpoint::dequantized(reader.read(tensors[i].name), DType::f32); };
  checkpoint::rewrite(reader, {scratch / "copy"}, tensors, DType::f16, read);
  const Reader copy(scratch / "copy");
  require(copy.tensors() == tensors, "the copy lists other tensors");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require(same(copy.read(tensors[i].name), read(i)), "the copy holds other values");
  }
  return true;
}

void write_seeds() {
  fs::create_directory("corpus");
  int number = 0;
  for (const std::string& seed : seed_inputs()) {
    require(exercise(seed), "a seed is refused");
    std::ofstream("corpus/seed-" + std::to_string(number++), std::ios::binary) << seed;
  }
}

}  // namespace
}  // namespace halftile::test

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  halftile::test::write_seeds();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  halftile::test::exercise({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
