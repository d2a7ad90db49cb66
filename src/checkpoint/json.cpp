#include "checkpoint/json.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace halftile::checkpoint {
namespace {

/// Calls `visit` with the index of each character that is outside a string.
template <class Visit>
void outside_strings(std::string_view text, const Visit& visit) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '"') {
      visit(i);
      continue;
    }
    for (++i; i < text.size() && text[i] != '"';) i += text[i] == '\\' ? 2 : 1;
  }
}

std::string without_python_constants(std::string text) {
  outside_strings(text, [&](std::size_t i) {
    const std::string_view word = text[i] == 'N' ? "NaN" : "Infinity";
    if (text[i] != word[0] || text.compare(i, word.size(), word) != 0) return;
    std::fill_n(&text[i], word.size(), ' ');
    text[i] = '0';
  });
  return text;
}

/// The parser's place and reason, without its own error number or its copy of the input, which may not be text.
std::string reason(const Json::exception& error) {
  std::string_view text = error.what();
  text.remove_prefix(text.find(' ') + 1);
  return std::string(text.substr(0, std::min<std::size_t>(text.find("; last read"), 200)));
}

Json parse_within_limits(std::string_view text, const fs::path& source) {
  try {
    Json object = Json::parse(text);
    if (!object.is_object()) refuse(source, "expected a JSON object, but found ", object.type_name());
    return object;
  } catch (const Json::exception& error) {
    refuse(source, "damaged JSON: ", reason(error));
  }
}

}  // namespace

std::vector<Member> split_object(std::string_view text, const fs::path& source) {
  std::vector<Member> members;
  std::size_t values = 0;
  std::size_t begin = 0;
  std::size_t colon = 0;
  int depth = 0;
  outside_strings(text, [&](std::size_t i) {
    const char c = text[i];
    const bool opens = c == '{' || c == '[';
    const bool closes = c == '}' || c == ']';
    if (depth == 1 && c == ':') colon = i;
    if (depth == 1 && (closes || c == ',') && colon > begin) {
      const std::size_t end = text.find_last_not_of(" \t\r\n", i - 1) + 1;
      members.push_back({text.substr(begin, colon - begin), text.substr(begin, end - begin)});
    }
    if (opens && ++depth > kMaxJsonDepth) refuse(source, "JSON nested deeper than the limit of ", kMaxJsonDepth);
    if (closes) --depth;
    if (!opens && c != ',') return;
    if (++values > kMaxJsonValues) refuse(source, "JSON with more values than the limit of ", kMaxJsonValues);
    if (depth == 1) begin = i + 1;
  });
  return members;
}

Json parse_object(std::string_view text, const fs::path& source) {
  split_object(text, source);
  return parse_within_limits(text, source);
}

Json parse_python_object(std::string_view text, const fs::path& source) {
  split_object(text, source);
  return parse_within_limits(without_python_constants(std::string(text)), source);
}

std::string read_json_text(const fs::path& path) {
  const File file = File::open(path);
  if (file.size() > kMaxJsonBytes) refuse(path, "larger than the limit of ", kMaxJsonBytes, " bytes for JSON");
  std::string text = file.read_text(0, file.size());
  refuse_lfs_pointer(text, path);
  if (text.find('\0') != std::string::npos) refuse(path, "not UTF-8 text (UTF-16, perhaps); save it as UTF-8");
  return text;
}

const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string string_at(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string member_text(const std::string& key, const Json& value) {
  const std::string object = Json{{key, value}}.dump(2);
  return object.substr(1, object.size() - 3);
}

void refuse_lfs_pointer(std::string_view start, const fs::path& source) {
  if (start.starts_with("version https://git-lfs")) {
    refuse(source, "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository");
  }
}

}  // namespace halftile::checkpoint
