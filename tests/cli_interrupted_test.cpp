// `compress` is killed, or finds the disk full, at each step of its writing in turn.
#include <csignal>
#include <map>

#include "support/command.hpp"

namespace halftile::test {
namespace {

/// The files at or below a path, with their content. Empty if nothing is there.
using Tree = std::map<fs::path, std::string>;

Tree tree_at(const Scratch& scratch, const fs::path& name) {
  if (!fs::exists(scratch / name)) return {};
  if (!fs::is_directory(scratch / name)) return {{"", scratch.read(name)}};
  Tree tree{{".", ""}};
  for (const std::string& file : scratch.list(name)) tree[file] = scratch.read(name / file);
  return tree;
}

struct Job {
  const char* name;
  const char* input;
  /// What lies under the output's name before.
  Names old_files;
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
    for (const std::string& file : GetParam().old_files) scratch.write("work/" + file, "old");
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
    EXPECT_TRUE(output == new_output || (result.status != 0 && (output == old_output || old_output_is_aside())))
        << "step " << step << ": " << testing::PrintToString(output);
    return result;
  }

  /// Replacing a folder takes two renames.
  [[nodiscard]] bool old_output_is_aside() const {
    const Names names = scratch.list("work");
    return names.size() == 1 && names[0] != "out" && tree_at(scratch, "work/" + names[0] + "/out.old") == old_output;
  }

  [[nodiscard]] bool is_tidy() const { return scratch.list("work").empty() || scratch.list("work") == Names{"out"}; }

  // A header, three parts of a tensor, a sync and a rename.
  static constexpr int kLeastSteps = 6;
  static constexpr int kMostSteps = 100;

  Scratch scratch;
  Tree input;
  Tree old_output;
  Tree new_output;
};

INSTANTIATE_TEST_SUITE_P(, Interrupted,
                         testing::Values(Job{"NewFolder", "in", {}}, Job{"OldFolder", "in", {"out/old.safetensors"}},
                                         Job{"OldFile", "in/part-0.safetensors", {"out"}}),
                         testing::PrintToStringParamName());

TEST_P(Interrupted, ByAKill) {
  int step = 1;
  for (; run_until(step, SIGKILL).status != 0; ++step) ASSERT_LT(step, kMostSteps);
  EXPECT_GT(step, kLeastSteps);
}

TEST_P(Interrupted, ByAFullDisk) {
  for (int step = 1; step < kMostSteps; ++step) {
    const CommandResult result = run_until(step, 0);
    if (result.status == 0 && step > kLeastSteps) return;
    ASSERT_TRUE(ends_with(result, 1, {"No space left"})) << step;
    EXPECT_TRUE(is_tidy() || ends_with(result, 1, {"out.old"})) << step;
  }
  FAIL() << "it never finished";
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

TEST_P(Interrupted, ByARequestToStopAtAnyStepBeforeTheRenames) {
  int last_step = 0;
  while (last_step < kMostSteps && run_until(last_step + 1, SIGKILL).status != 0) ++last_step;
  const int renames = old_output.contains(".") ? 2 : 1;
  const auto inherited = std::signal(SIGTERM, SIG_DFL);
  for (int step = 1; step < last_step - renames; ++step) {  // The last step syncs the output's parent.
    EXPECT_EQ(run_until(step, SIGTERM).status, -1) << step;
    EXPECT_EQ(tree_at(scratch, "work/out"), old_output) << step;
    EXPECT_TRUE(is_tidy()) << step;
  }
  std::signal(SIGTERM, inherited);
}

}  // namespace
}  // namespace halftile::test
