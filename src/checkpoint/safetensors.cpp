#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include <nlohmann/json.hpp>

#include "checkpoint/json.hpp"
#include "core/join.hpp"

namespace halftile::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read and written as they lie in memory");

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 48;
constexpr const char* kMetadataKey = "__metadata__";

constexpr std::pair<std::string_view, int> kTypeBits[] = {
    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"U16", 16},
    {"I16", 16},    {"F16", 16},    {"BF16", 16},   {"U32", 32},        {"I32", 32},        {"F32", 32},
    {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64}};

[[noreturn]] void refuse_truncated(const File& file, std::uint64_t wanted) {
  refuse(file.path(), "truncated: it has ", file.size(), " bytes, but needs at least ", wanted, "; download it again");
}

/// Says what a file is, if it starts as a known format does.
void refuse_known_format(const fs::path& path, std::string_view start) {
  refuse_lfs_pointer(start, path);
  if (start.starts_with("GGUF")) refuse(path, "a GGUF file; use the safetensors model that it was converted from");
  for (const char* signature : {"PK\3\4", "\x80\2", "\x80\3", "\x80\4", "\x80\5"}) {
    if (!start.starts_with(signature)) continue;
    refuse(path, "a PyTorch pickle or a zip archive; load it in Python and save it as safetensors");
  }
  if (start.starts_with('<')) refuse(path, "a web page, not a checkpoint; download the file itself");
  if (start.starts_with('{')) refuse(path, "JSON, not safetensors; for a model, name its folder");
}

std::string read_header_text(const File& file) {
  const std::string start = file.read_text(0, std::min<std::uint64_t>(file.size(), 32));
  std::uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), kLengthBytes);
  // Only then, as the low bytes of a true length can look like any signature.
  if (length > kMaxJsonBytes) refuse_known_format(file.path(), start);
  if (start.size() <= kLengthBytes) refuse_truncated(file, kLengthBytes + 2);
  if (length != 0 && length <= std::min<std::uint64_t>(kMaxJsonBytes, file.size() - kLengthBytes)) {
    return file.read_text(kLengthBytes, length);
  }
  if (length == 0 || start[kLengthBytes] != '{') refuse(file.path(), "not a safetensors file");
  if (length > kMaxJsonBytes)
    refuse(file.path(), "a header of ", length, " bytes is over the limit of ", kMaxJsonBytes);
  refuse_truncated(file, kLengthBytes + length);
}

Shape read_sizes(const std::string& name, const Json& fields, const char* key) {
  const Json& sizes = member(fields, key);
  const auto is_size = [](const Json& size) { return size.is_number_unsigned() && size.get<std::int64_t>() >= 0; };
  if (!sizes.is_array() || !std::all_of(sizes.begin(), sizes.end(), is_size)) {
    fail(Error::Kind::value, "tensor ", quote(name), " needs a list of sizes as its ", key);
  }
  return sizes.get<Shape>();
}

Entry read_entry(const std::string& name, const Json& fields, std::uint64_t data_offset) {
  const Json& dtype = member(fields, "dtype");
  if (!dtype.is_string()) fail(Error::Kind::value, "tensor ", quote(name), " has no dtype");
  Entry entry{name, dtype.get<std::string>(), read_sizes(name, fields, "shape")};
  const Shape range = read_sizes(name, fields, "data_offsets");
  const auto bytes = static_cast<std::int64_t>(entry.bytes());
  if (range.size() != 2 || range[1] - range[0] != bytes) {
    fail(Error::Kind::value, "tensor ", quote(name), " is ", entry.dtype, " ", to_string(entry.shape), ", or ", bytes,
         " bytes, which its data_offsets do not span");
  }
  entry.offset = data_offset + range[0];
  return entry;
}

Metadata read_metadata(const Json& fields) {
  if (fields.is_null()) return {};
  if (!fields.is_object() || !std::all_of(fields.begin(), fields.end(), std::mem_fn(&Json::is_string))) {
    fail(Error::Kind::value, kMetadataKey, " must map strings to strings");
  }
  return fields.get<Metadata>();
}

void check_coverage(const File& file, std::vector<Entry>& entries, std::uint64_t data_offset) {
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) { return std::pair(entry.offset, entry.bytes()); });
  std::uint64_t end = data_offset;
  for (const Entry& entry : entries) {
    if (entry.offset != end) {
      refuse(file.path(), "tensor ", quote(entry.name), entry.offset < end ? " overlaps another" : " follows a gap");
    }
    end += entry.bytes();
  }
  if (end > file.size()) refuse_truncated(file, end);
  if (end < file.size()) refuse(file.path(), "its last ", file.size() - end, " bytes belong to no tensor");
}

}  // namespace

int element_bits(const Entry& entry) {
  for (const auto& [dtype, bits] : kTypeBits) {
    if (entry.dtype == dtype) return bits;
  }
  fail(Error::Kind::value, "tensor ", quote(entry.name), " has the unknown type ", quote(entry.dtype));
}

std::uint64_t Entry::bytes() const {
  const auto wrong = [&](const std::string& why) { fail(Error::Kind::value, "tensor ", quote(name), " ", why); };
  if (shape.size() > kMaxRank) wrong(concat("has more dimensions than the limit of ", kMaxRank));
  // An empty tensor's other sizes are bounded too, so that no product of them overflows later.
  std::uint64_t elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || static_cast<std::uint64_t>(size) > kMaxElements / elements) wrong("cannot be " + to_string(shape));
    elements *= std::max<std::int64_t>(size, 1);
  }
  const std::uint64_t bits = (std::ranges::count(shape, 0) == 0 ? elements : 0) * element_bits(*this);
  if (bits % 8 != 0) wrong("does not fill whole bytes");
  return bits / 8;
}

Header read_header(const File& file) {
  const std::string text = read_header_text(file);
  const std::uint64_t data_offset = kLengthBytes + text.size();
  const std::size_t names = split_object(text, file.path()).size();
  const Json object = parse_object(text, file.path());
  if (object.size() != names) refuse(file.path(), "its header names a tensor twice");
  Header header;
  header.is_own = text.find(R"(:{"data_offsets":)") != std::string::npos;
  try {
    header.metadata = read_metadata(member(object, kMetadataKey));
    for (const auto& [name, fields] : object.get_ref<const Json::object_t&>()) {
      if (name != kMetadataKey) header.entries.push_back(read_entry(name, fields, data_offset));
    }
  } catch (const Error& error) {
    refuse(file.path(), error.what());
  }
  check_coverage(file, header.entries, data_offset);
  return header;
}

void write_header(const File& file, Header& header) {
  std::ranges::stable_sort(header.entries, std::greater{}, element_bits);
  Json object = Json::object();
  if (!header.metadata.empty()) object[kMetadataKey] = header.metadata;
  std::uint64_t end = 0;
  for (Entry& entry : header.entries) {
    if (entry.name == kMetadataKey || object.contains(entry.name)) {
      fail(Error::Kind::value, "the tensor name ", quote(entry.name), " is taken");
    }
    entry.offset = std::exchange(end, end + entry.bytes());
    object[entry.name] = {{"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.offset, end}}};
  }
  std::string text;
  try {
    text = object.dump();
  } catch (const Json::type_error&) {
    fail(Error::Kind::value, "tensor names must be UTF-8");
  }
  text.append(-text.size() % 8, ' ');
  const std::uint64_t length = text.size();
  if (length > kMaxJsonBytes) refuse(file.path(), "its header would be over the limit of ", kMaxJsonBytes, " bytes");
  split_object(text, file.path());  // Never write what the reader's limits refuse.
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write_text(kLengthBytes, text);
  for (Entry& entry : header.entries) entry.offset += kLengthBytes + length;
}

std::string to_string(std::span<const std::int64_t> shape) { return concat("[", detail::join(shape), "]"); }

}  // namespace halftile::checkpoint
