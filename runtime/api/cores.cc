#include "cores.h"

#include <algorithm>
#include <climits>
#include <cstdio>

namespace crossdeploy {
namespace {

// No core that runs in order has been clocked this fast.
constexpr long kNeverLittleKilohertz = 2'400'000;

// The number that one of a CPU's files in sysfs starts with, or -1.
long ReadNumber(const char* sysfs, int cpu, const char* name) {
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%s/cpu%d/%s", sysfs, cpu, name);
  long number = -1;
  if (FILE* file = std::fopen(path, "re")) {
    if (std::fscanf(file, "%li", &number) != 1) number = -1;
    std::fclose(file);
  }
  return number;
}

// The file is a list of ranges, such as "0-3,8-11".
int LastPossibleCpu(const char* sysfs) {
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%s/possible", sysfs);
  int last = CPU_SETSIZE - 1;
  if (FILE* file = std::fopen(path, "re")) {
    while (std::fscanf(file, "%d%*c", &last) == 1) continue;
    std::fclose(file);
  }
  return std::min(last, CPU_SETSIZE - 1);
}

// One of the kernel's measures of speed, over the whole chip. Which cores are little does not
// depend on which are allowed just now.
struct Speeds {
  Speeds(const char* sysfs, const char* name) : file(name) {
    for (int cpu = LastPossibleCpu(sysfs); cpu >= 0; --cpu) {
      const long speed = ReadNumber(sysfs, cpu, file);
      if (speed > 0) slowest = std::min(slowest, speed);
      fastest = std::max(fastest, speed);
    }
  }

  const char* file;
  long slowest = LONG_MAX, fastest = 0;
};

}  // namespace

cpu_set_t AllowedCpus() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return allowed;
}

Cores FindCores(const cpu_set_t& allowed, const char* sysfs) {
  Speeds speeds(sysfs, "cpu_capacity");
  bool has_little = speeds.slowest < 0.55 * speeds.fastest;
  if (speeds.fastest == 0) {
    // A clock says less: a little core also does less in each cycle.
    speeds = Speeds(sysfs, "cpufreq/cpuinfo_max_freq");
    has_little = speeds.slowest < 0.85 * speeds.fastest && speeds.slowest < kNeverLittleKilohertz;
  }

  Cores cores{allowed, allowed, 0};
  for (int cpu = 0; has_little && cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && ReadNumber(sysfs, cpu, speeds.file) == speeds.slowest) {
      CPU_CLR(cpu, &cores.big);
    }
  }
  if (CPU_COUNT(&cores.big) == 0) cores.big = allowed;

  cpu_set_t first_siblings{};
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cores.big)) continue;
    const long first = ReadNumber(sysfs, cpu, "topology/thread_siblings_list");
    CPU_SET(first >= 0 ? first : cpu, &first_siblings);
  }
  cores.big_count = std::max(CPU_COUNT(&first_siblings), 1);
  return cores;
}

bool MayOverstateFeatures(const char* sysfs) {
  constexpr long kMakerAndPart = 0x7f00fff0, kExynosM3 = 0x53000020;
  for (int cpu = LastPossibleCpu(sysfs); cpu >= 0; --cpu) {
    const long identity = ReadNumber(sysfs, cpu, "regs/identification/midr_el1");
    if ((identity & kMakerAndPart) == kExynosM3) return true;
  }
  return false;
}

}  // namespace crossdeploy
