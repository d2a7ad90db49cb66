// A container's CPU quota, read from files laid out as Linux has them, and what it does to the number of threads.
#include "host/cpu_quota.hpp"

#include <gtest/gtest.h>

#include "host/team.hpp"
#include "support/files.hpp"

namespace halftile::detail {
namespace {

class CpuQuota : public testing::Test {
 protected:
  void mount(const std::string& mounts, const std::string& cgroups) const {
    root_.write("proc/self/mountinfo", "25 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n" + mounts);
    root_.write("proc/self/cgroup", cgroups);
  }
  void mount_v2(const std::string& cgroup) const {
    mount("30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n", "0::" + cgroup + "\n");
  }
  void limit_v2(const std::string& cgroup, const std::string& text) const {
    root_.write("sys/fs/cgroup" + cgroup + "/cpu.max", text + "\n");
  }
  void limit_v1(const std::string& folder, int quota) const {
    root_.write("sys/fs/cgroup/" + folder + "/cpu.cfs_quota_us", std::to_string(quota) + "\n");
    root_.write("sys/fs/cgroup/" + folder + "/cpu.cfs_period_us", "100000\n");
  }
  [[nodiscard]] std::optional<int> quota() const { return cpu_quota(root_ / ""); }

 private:
  test::Scratch root_;
};

TEST_F(CpuQuota, IsRoundedUp) {
  mount_v2("/");
  for (const auto& [text, want] : {std::pair{"400000 100000", 4}, {"250000 100000", 3}, {"1000 50000", 1}}) {
    limit_v2("", text);
    EXPECT_EQ(quota(), want) << text;
  }
}

TEST_F(CpuQuota, IsAbsentWithoutALimitThatCanBeRead) {
  EXPECT_EQ(quota(), std::nullopt);
  mount_v2("/");
  EXPECT_EQ(quota(), std::nullopt);
  for (const char* text : {"max 100000", "", "100000", "100000 0", "0 100000", "nonsense", "1e300 1"}) {
    limit_v2("", text);
    EXPECT_EQ(quota(), std::nullopt) << text;
  }
}

TEST_F(CpuQuota, IsTheLeastOfAllAncestors) {
  mount_v2("/pods/a pod/job:1");
  limit_v2("/pods", "800000 100000");
  limit_v2("/pods/a pod", "300000 100000");
  limit_v2("/pods/a pod/job:1", "max 100000");
  limit_v2("/pods/other", "100000 100000");
  EXPECT_EQ(quota(), 3);
  limit_v2("/pods/a pod/job:1", "200000 100000");
  EXPECT_EQ(quota(), 2);
}

TEST_F(CpuQuota, ComesFromTheCpuControllerOfV1) {
  mount(
      "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
      "32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "33 25 0:29 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n",
      "4:cpuset:/other\n3:cpu,cpuacct:/jobs/mine\n0::/\n");
  limit_v1("cpuset", 100'000);
  limit_v1("cpu,cpuacct/other", 100'000);
  limit_v1("cpu,cpuacct/jobs/mine", -1);
  EXPECT_EQ(quota(), std::nullopt);
  limit_v1("cpu,cpuacct/jobs", 600'000);
  EXPECT_EQ(quota(), 6);
}

// Docker mounts only the container's own cgroup, while the process sees its whole path.
TEST_F(CpuQuota, IsFoundInAMountOfPartOfTheTree) {
  const std::string mounts = "33 25 0:29 /docker/a\\040b /sys/fs/cgroup/cpu ro master:9 - cgroup cgroup rw,cpu\n";
  limit_v1("cpu", 200'000);
  mount(mounts, "1:cpu:/docker/a b\n");
  EXPECT_EQ(quota(), 2);
  mount(mounts, "1:cpu:/docker/other\n");
  EXPECT_EQ(quota(), std::nullopt);
}

TEST(DefaultThreads, StayWithinTheQuotaUnlessSomebodyChoseThem) {
  EXPECT_EQ(default_threads(64, 64, false, 4), 4);
  EXPECT_EQ(default_threads(64, 64, false, 100), 64);
  EXPECT_EQ(default_threads(64, 64, false, std::nullopt), 64);
  EXPECT_EQ(default_threads(64, 64, true, 4), 64);
  EXPECT_EQ(default_threads(16, 64, false, 4), 16);
}

TEST(DefaultThreads, GiveWayToTheProgramAndToTheContext) {
  const int before = omp_get_max_threads();
  const int chosen = omp_get_num_procs() + 1;
  omp_set_num_threads(chosen);
  EXPECT_EQ(available_threads({}), chosen);
  EXPECT_EQ(available_threads({.threads = 77}), 77);
  omp_set_num_threads(before);
}

}  // namespace
}  // namespace halftile::detail
