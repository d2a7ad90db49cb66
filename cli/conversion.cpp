#include "conversion.hpp"

#include <csignal>

#include <nlohmann/json.hpp>

#include "checkpoint/parts.hpp"
#include "input.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using detail::concat;

volatile std::sig_atomic_t pending_signal = 0;

void note_signal(int signal) { pending_signal = signal; }

std::uint64_t planned_bytes(std::span<const TensorInfo> tensors) {
  std::uint64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) bytes += checkpoint::stored_bytes(tensor);
  return bytes;
}

}  // namespace

void defer_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, SIG_IGN) != SIG_IGN) std::signal(signal, note_signal);  // Under nohup, it stays ignored.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
}

void stop_if_signalled() {
  if (pending_signal != 0) throw Interrupted{pending_signal};
}

std::uint64_t total_bytes(const Reader& input) {
  std::uint64_t bytes = 0;
  for (const TensorInfo& tensor : input.tensors()) bytes += input.bytes_of(tensor);
  return bytes;
}

void describe_files(const Reader& input, const checkpoint::Contents& contents, const checkpoint::OldFiles& old,
                    Report& report) {
  report_masks(input, report);
  const auto list = [&](const char* key, const char* title, const std::vector<std::filesystem::path>& files) {
    const std::vector<std::string> names(files.begin(), files.end());
    report.json[key] = names;
    if (!names.empty()) report.text += concat(title, ": ", list_text(names), ".\n");
  };
  list("copied_files", "Other files copied", contents.copied);
  list("left_out_files", "Left out, as other copies of the weights or their history", contents.left_out);
  list("replaced_files", "Replaced in the output", old.replaced);
  list("removed_files", "Removed from the output, as old weights", old.removed);
  list("kept_files", "Kept in the output", old.kept);
}

void Conversion::declare(Arguments& arguments) {
  arguments.positional("IN", input_, "A safetensors file or a model folder; it is never changed");
  arguments.positional("OUT", output_, "The new file or folder; it appears only once it is whole");
  arguments.flag("--force", force_, "Replace the model in OUT; the other files of a folder are kept");
}

Reader Conversion::open() {
  Reader input = open_model(input_);
  if (packs_) refuse_adapter(input);
  if (packs_ && input.is_quantized()) {
    checkpoint::refuse(input.path(), "the model is quantised, and needs no packing: halftile loads it as it is, and ",
                       "gives each weight whose values are 2:4 the sparse kernel. To prune it, decompress it first");
  }
  old_files_ = checkpoint::check_destination(input, {input, packs_}, {output_, force_});
  return input;
}

void Conversion::write(const Reader& input, std::span<const TensorInfo> tensors, std::optional<DType> dtype,
                       const std::function<Tensor(std::size_t, Tensor)>& change) {
  defer_signals();
  Progress progress("Writing", total_bytes(input));
  old_files_ = checkpoint::rewrite(input, {output_, force_, stop_if_signalled}, tensors, dtype, [&](std::size_t i) {
    Tensor tensor = change(i, input.read(input.tensors()[i].name));
    progress.advance(input.bytes_of(input.tensors()[i]));
    return tensor;
  });
}

void Conversion::describe(const Reader& input, std::span<const TensorInfo> tensors, bool written,
                          Report& report) const {
  describe_files(input, {input, packs_}, old_files_, report);
  const std::uint64_t before = total_bytes(input);
  const std::uint64_t after = planned_bytes(tensors);
  report.json.update(
      {{"input", input_}, {"output", output_}, {"written", written}, {"input_bytes", before}, {"output_bytes", after}});
  report.text += concat(written ? "Wrote " : "Dry run: would write ", output_, ", with ", size_text(after),
                        " of tensors in place of ", size_text(before), ".\n");
}

}  // namespace halftile::cli
