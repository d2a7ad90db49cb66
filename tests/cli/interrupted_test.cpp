// `compress` is killed, or finds the disk full, at each step of its writing in turn.
#include <algorithm>
#include <csignal>
#include <map>

#include "support/command.hpp"

namespace halftile::test {
namespace {

/// The files at or below a path, with their content, but not those of an unfinished output. Empty if nothing is there.
using Tree = std::map<fs::path, std::string>;

// In place of a signal.
constexpr int kDiskStaysFull = 0;
constexpr int kOneStepFails = -1;

bool is_partial(const std::string& name) { return name.starts_with(".halftile-partial-"); }

Tree tree_at(const Scratch& scratch, const fs::path& name) {
  if (!fs::exists(scratch / name)) return {};
  if (!fs::is_directory(scratch / name)) return {{"", scratch.read(name)}};
  Tree tree{{".", ""}};
  for (const std::string& file : scratch.list(name)) {
    if (!is_partial(file)) tree[file] = scratch.read(name / file);
  }
  return tree;
}

struct Job {
  const char* name;
  const char* input;
  /// What lies under the output's name before.
  Names old_files;
  /// The steps that put the output in place, which a request to stop lets finish: each rename, and a sync of each
  /// folder after the old files have left and after the new ones have come.
  int last_steps;
};

std::ostream& operator<<(std::ostream& stream, const Job& job) { return stream << job.name; }

class Interrupted : public testing::TestWithParam<Job> {
 protected:
  void SetUp() override {
    write_shards(scratch, "in", {{{"a", weight(DType::f16, 4, 8, true)}}, {{"b", {"U8", {3}, "abc"}}}});
    scratch.write("in/config.json", "{}");
    scratch.write("in/tokenizer.json", "words");
    input = tree_at(scratch, "in");
    reset_output();
    old_output = tree_at(scratch, "work/out");
    ASSERT_TRUE(ends_with(run_command(scratch, command()), 0, {"Wrote"}));
    new_output = tree_at(scratch, "work/out");
  }

  static std::string command() { return std::string("compress --include a --force ") + GetParam().input + " work/out"; }

  void reset_output() const {
    fs::remove_all(scratch / "work");
    fs::create_directory(scratch / "work");
    for (const std::string& file : GetParam().old_files) {
      scratch.write("work/" + file, file.ends_with(".json") ? "{ }" : to_safetensors({{file, {"U8", {3}, "old"}}}));
    }
  }

  /// Runs the command with a fault, and checks what must hold after any.
  [[nodiscard]] CommandResult run_until(int step, int signal) const {
    reset_output();
    const std::string setup =
        "export LD_PRELOAD='$ORIGIN/../lib/libhalftile_fake_disk.so' FAKE_DISK_STEP=" + std::to_string(step) +
        " FAKE_DISK_SIGNAL=" + std::to_string(signal);
    CommandResult result = run_command(scratch, command(), setup);
    EXPECT_EQ(tree_at(scratch, "in"), input);
    const Tree output = tree_at(scratch, "work/out");
    if (output == new_output) return result;
    EXPECT_NE(result.status, 0) << step;
    EXPECT_TRUE(output == old_output || (loses_nothing(output) && loads_no_mixture(output)))
        << "step " << step << ": " << testing::PrintToString(output);
    return result;
  }

  /// Each old file is in its place, or set aside.
  [[nodiscard]] bool loses_nothing(const Tree& output) const {
    if (!old_output.contains(".")) return false;
    Tree all;
    for (const std::string& name : scratch.list("work/out")) {
      if (is_partial(name)) all = tree_at(scratch, "work/out/" + name + "/replaced");
    }
    all.insert(output.begin(), output.end());
    return std::ranges::includes(all, old_output);
  }

  /// Any old weights are the old model's own, and still have its config and tokenizer; otherwise nothing opens.
  [[nodiscard]] bool loads_no_mixture(Tree output) const {
    if (output.contains("model.safetensors")) {
      output.emplace("pytorch_model.bin", old_output.at("pytorch_model.bin"));
      return output == old_output;
    }
    return !output.contains("pytorch_model.bin") && run_command(scratch, "inspect work/out").status == 1;
  }

  [[nodiscard]] bool is_tidy() const {
    return std::none_of(fs::recursive_directory_iterator(scratch / "work"), fs::recursive_directory_iterator(),
                        [](const fs::directory_entry& entry) { return is_partial(entry.path().filename()); });
  }

  // A header, three parts of a tensor, a sync and a rename.
  static constexpr int kLeastSteps = 6;
  static constexpr int kMostSteps = 100;

  Scratch scratch;
  Tree input;
  Tree old_output;
  Tree new_output;
};

INSTANTIATE_TEST_SUITE_P(, Interrupted,
                         testing::Values(Job{"NewFolder", "in", {}, 2},
                                         Job{"OldFolder",
                                             "in",
                                             {"out/config.json", "out/model.safetensors", "out/notes.safetensors",
                                              "out/pytorch_model.bin", "out/tokenizer.json"},
                                             4 + 2 + 5 + 2},
                                         Job{"OldFile", "in/part-0.safetensors", {"out"}, 2}),
                         testing::PrintToStringParamName());

TEST_P(Interrupted, ByAKill) {
  int step = 1;
  for (; run_until(step, SIGKILL).status != 0; ++step) ASSERT_LT(step, kMostSteps);
  EXPECT_GT(step, kLeastSteps);
}

TEST_P(Interrupted, ByAFullDisk) {
  for (int step = 1; step < kMostSteps; ++step) {
    const CommandResult result = run_until(step, kDiskStaysFull);
    if (result.status == 0 && step > kLeastSteps) return;
    ASSERT_TRUE(ends_with(result, 1, {"No space left"})) << step;
    EXPECT_TRUE(is_tidy() || ends_with(result, 1, {"the old files", "are in", ".halftile-partial-"})) << step;
  }
  FAIL() << "it never finished";
}

TEST_P(Interrupted, ByOneFailure) {
  int step = 1;
  for (; run_until(step, kOneStepFails).status != 0; ++step) {
    const Tree output = tree_at(scratch, "work/out");
    // A single rename is not taken back if only the sync after it fails.
    EXPECT_TRUE(output == old_output || (output == new_output && !old_output.contains("."))) << step;
    EXPECT_TRUE(is_tidy()) << step;
    ASSERT_LT(step, kMostSteps);
  }
  EXPECT_GT(step, kLeastSteps);
}

TEST_P(Interrupted, ByARequestToStop) {
  for (const int signal : {SIGTERM, SIGHUP, SIGINT}) {
    const auto inherited = std::signal(signal, SIG_DFL);  // The tests may run in the background, or under nohup.
    EXPECT_EQ(run_until(1, signal).status, -1) << signal;
    std::signal(signal, inherited);
    EXPECT_EQ(tree_at(scratch, "work/out"), old_output);
    EXPECT_TRUE(is_tidy());
  }
}

TEST_P(Interrupted, ByARequestToStopAtAnyStep) {
  int last_step = 0;
  while (last_step < kMostSteps && run_until(last_step + 1, SIGKILL).status != 0) ++last_step;
  const auto inherited = std::signal(SIGTERM, SIG_DFL);
  for (int step = 1; step <= last_step; ++step) {
    const bool stops = step <= last_step - GetParam().last_steps;
    EXPECT_EQ(run_until(step, SIGTERM).status, stops ? -1 : 0) << step;
    EXPECT_EQ(tree_at(scratch, "work/out"), stops ? old_output : new_output) << step;
    EXPECT_TRUE(is_tidy()) << step;
  }
  std::signal(SIGTERM, inherited);
}

}  // namespace
}  // namespace halftile::test
