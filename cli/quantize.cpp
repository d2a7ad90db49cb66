// `halftile quantize` needs PyTorch, so the Python package answers it. That writes the new weights and their config,
// and calls the unlisted `place` to make an output of them by the same rules as `compress`.
#include <algorithm>

#include <nlohmann/json.hpp>

#include "checkpoint/rewrite.hpp"
#include "checkpoint/staging.hpp"
#include "conversion.hpp"
#include "input.hpp"

namespace halftile::cli {
namespace {

namespace fs = std::filesystem;
using checkpoint::Contents;
using checkpoint::Reader;

constexpr const char* kNotice =
    "quantize needs PyTorch, so it comes with the Python package: in halftile's source, run "
    "`pip install '.[transformers]'`, and then `python -m halftile quantize`";

class Quantize : public Command {
  void declare(Arguments& arguments) override {
    arguments.take_any();
    arguments.explain(kNotice);
  }

  void run(Report& /*report*/) override { detail::fail(Error::Kind::value, kNotice); }
};

class Place : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("IN", input_, "The model's folder, whose other files are copied");
    arguments.positional("OUT", output_, "The new folder");
    arguments.option("--from", "FOLDER", fresh_, "Holds the new weights and config, which are moved; else a dry run");
    arguments.flag("--force", force_, "Replace the model in OUT");
  }

  [[nodiscard]] Reader open() const {
    Reader input = open_model(input_);
    refuse_adapter(input);
    if (input.is_quantized()) {
      checkpoint::refuse(input.path(), "the model is quantised already; use the model that it was made from");
    }
    return input;
  }

  /// The input's files, with the new weights in place of its own.
  [[nodiscard]] Contents contents_for(const Reader& input) const {
    Contents contents(input, false);
    contents.names = {checkpoint::kUsualStem, false};
    contents.shards = {contents.names.single()};
    contents.index.clear();
    if (fresh_.empty()) return contents;
    const Reader fresh(fresh_);
    contents.index = fresh.index_name();
    contents.shards.clear();
    for (const Reader::Shard& shard : fresh.shards()) contents.shards.push_back(shard.name);
    return contents;
  }

  void bring(const Reader& input, const Contents& contents, const fs::path& root, const fs::path& name) const {
    fs::create_directories((root / name).parent_path());
    if (std::ranges::binary_search(contents.copied, name)) {
      fs::copy_file(input.path() / name, root / name);
    } else {
      fs::rename(fresh_ / name, root / name);
    }
  }

  void run(Report& report) override {
    const Reader input = open();
    const Contents contents = contents_for(input);
    const checkpoint::Destination output{output_, force_};
    checkpoint::OldFiles old = checkpoint::check_destination(input, contents, output);
    if (!fresh_.empty()) {
      defer_signals();
      checkpoint::Staging staging(output.path, checkpoint::Staging::Kind::folder, force_);
      for (const fs::path& name : contents.files()) {
        bring(input, contents, staging.path(), name);
        stop_if_signalled();
      }
      checkpoint::inherit_access(input, contents, staging.path(), fs::is_directory(output.path));
      staging.finish();
      stop_if_signalled();
      old = checkpoint::check_destination(input, contents, output);  // It may have changed meanwhile.
      staging.commit(old.leaving, contents.files());
    }
    describe_files(input, contents, old, report);
    report.json["input_bytes"] = total_bytes(input);
    report.json["output_bytes"] = fresh_.empty() ? Json() : Json(total_bytes(Reader(output_)));
    report.json["text"] = report.text;
  }

  std::string input_;
  std::string output_;
  std::string fresh_;
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> make_place() { return std::make_unique<Place>(); }
std::unique_ptr<Command> make_quantize() { return std::make_unique<Quantize>(); }

}  // namespace halftile::cli
