#include "conversion.hpp"

#include <csignal>

#include <nlohmann/json.hpp>

#include "checkpoint/parts.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

using checkpoint::Reader;
using detail::concat;

volatile std::sig_atomic_t pending_signal = 0;

void note_signal(int signal) { pending_signal = signal; }

void stop_if_signalled() {
  if (pending_signal != 0) throw Interrupted{pending_signal};
}

std::uint64_t total_bytes(std::span<const TensorInfo> tensors) {
  std::uint64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) bytes += checkpoint::stored_bytes(tensor);
  return bytes;
}

}  // namespace

void Conversion::declare(Arguments& arguments) {
  arguments.positional("IN", input_, "A safetensors file or a model folder; it is never changed");
  arguments.positional("OUT", output_, "The new file or folder; it appears only once it is whole");
  arguments.flag("--force", force_, "Replace OUT if it exists");
}

Reader Conversion::open() const {
  Reader input(input_);
  checkpoint::check_destination(input, {output_, force_});
  return input;
}

void Conversion::write(const Reader& input, std::span<const TensorInfo> tensors, std::optional<DType> dtype,
                       const std::function<Tensor(std::size_t, Tensor)>& change) const {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, SIG_IGN) != SIG_IGN) std::signal(signal, note_signal);  // Under nohup, it stays ignored.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  Progress progress("Writing", total_bytes(input.tensors()));
  checkpoint::rewrite(input, {output_, force_, stop_if_signalled}, tensors, dtype, [&](std::size_t i) {
    Tensor tensor = change(i, input.read(input.tensors()[i].name));
    progress.advance(checkpoint::stored_bytes(input.tensors()[i]));
    return tensor;
  });
}

void Conversion::describe(const Reader& input, std::span<const TensorInfo> tensors, bool written,
                          Report& report) const {
  const checkpoint::OtherFiles files = checkpoint::other_files(input);
  const std::vector<std::string> copied(files.copied.begin(), files.copied.end());
  const std::vector<std::string> left_out(files.left_out.begin(), files.left_out.end());
  const std::uint64_t before = total_bytes(input.tensors());
  const std::uint64_t after = total_bytes(tensors);
  report.json.update({{"input", input_},
                      {"output", output_},
                      {"written", written},
                      {"input_bytes", before},
                      {"output_bytes", after},
                      {"copied_files", copied},
                      {"left_out_files", left_out}});
  if (!copied.empty()) report.text += concat("Other files copied: ", list_text(copied), ".\n");
  if (!left_out.empty()) {
    report.text += concat("Left out, as other copies of the weights or their history: ", list_text(left_out), ".\n");
  }
  report.text += concat(written ? "Wrote " : "Dry run: would write ", output_, ", with ", size_text(after),
                        " of tensors in place of ", size_text(before), ".\n");
}

}  // namespace halftile::cli
