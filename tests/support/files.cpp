#include "support/files.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Json = nlohmann::ordered_json;

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
  return text;
}

}  // namespace

Scratch::Scratch() {
  std::string name = fs::temp_directory_path() / "halftile tést-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Scratch::write(const fs::path& name, const std::string& content) const {
  fs::create_directories((path_ / name).parent_path());
  fs::remove(path_ / name);
  std::ofstream(path_ / name, std::ios::binary) << content;
}

std::string Scratch::read(const fs::path& name) const {
  const std::ifstream file(path_ / name, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + name.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

std::vector<std::string> Scratch::list(const fs::path& folder) const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path_ / folder)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

RawTensor floats(DType dtype, std::vector<std::int64_t> shape, const std::vector<double>& values) {
  RawTensor tensor{dtype == DType::f16 ? "F16" : dtype == DType::bf16 ? "BF16" : "F32", std::move(shape), ""};
  for (const double value : values) tensor.bytes += little_endian(encode(dtype, value), size_of(dtype));
  return tensor;
}

RawTensor weight(DType dtype, std::int64_t rows, std::int64_t cols, bool pruned, std::uint64_t seed) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < rows * cols; ++i) {
    const double value = small_integer(hash(seed, i));
    values.push_back(pruned && !is_kept(seed, i / cols, i % cols) ? 0 : value == 0 ? 5 : value);
  }
  return floats(dtype, {rows, cols}, values);
}

RawTensor transposed(const RawTensor& matrix) {
  const std::size_t rows = matrix.shape[0];
  const std::size_t cols = matrix.shape[1];
  const std::size_t width = matrix.bytes.size() / (rows * cols);
  RawTensor result{matrix.dtype, {matrix.shape[1], matrix.shape[0]}, ""};
  for (std::size_t i = 0; i < rows * cols; ++i) {
    result.bytes += matrix.bytes.substr((i % rows * cols + i / rows) * width, width);
  }
  return result;
}

RawTensor shape_part(std::int64_t rows, std::int64_t cols) {
  return {"I64", {2, 1}, little_endian(rows, 8) + little_endian(cols, 8)};
}

std::string with_header(const std::string& header, const std::string& data) {
  return little_endian(header.size(), 8) + header + data;
}

std::string to_safetensors(const RawTensors& tensors) {
  Json header = Json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t begin = data.size();
    data += tensor.bytes;
    header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
  }
  return with_header(header.dump(), data);
}

RawTensors from_safetensors(const std::string& content) {
  std::uint64_t length = 0;
  std::memcpy(&length, content.data(), sizeof length);
  Json header = Json::parse(content.substr(8, length));
  header.erase("__metadata__");
  RawTensors tensors;
  for (const auto& [name, fields] : header.items()) {
    const auto range = fields["data_offsets"].get<std::vector<std::size_t>>();
    const std::size_t offset = 8 + length + range[0];
    const RawTensor& tensor =
        tensors[name] = {fields["dtype"], fields["shape"], content.substr(offset, range[1] - range[0])};
    std::size_t width = tensor.bytes.size();
    for (const std::int64_t size : tensor.shape) width /= std::max<std::int64_t>(size, 1);
    if (width != 0 && offset % width != 0) throw std::runtime_error(name + " is not aligned");
  }
  return tensors;
}

void write_shards(const Scratch& scratch, const fs::path& folder, const std::vector<RawTensors>& shards) {
  Json index = {{"metadata", {{"total_size", 0}, {"note", "kept"}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = "part-" + std::to_string(i) + ".safetensors";
    scratch.write(folder / name, to_safetensors(shards[i]));
    for (const auto& item : shards[i]) index["weight_map"][item.first] = name;
  }
  scratch.write(folder / "model.safetensors.index.json", index.dump());
}

}  // namespace halftile::test
