#include "cores.h"

#include <algorithm>
#include <climits>
#include <cstdio>

namespace crossdeploy {
namespace {

// The number that one of a CPU's files in sysfs starts with, or -1.
long ReadNumber(int cpu, const char* name) {
  char path[128];
  std::snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, name);
  long number = -1;
  if (FILE* file = std::fopen(path, "re")) {
    if (std::fscanf(file, "%ld", &number) != 1) number = -1;
    std::fclose(file);
  }
  return number;
}

struct Cpu {
  int id;
  long speed;
  long core;
};

Cpu Describe(int id) {
  const long capacity = ReadNumber(id, "cpu_capacity");
  const long frequency = ReadNumber(id, "cpufreq/cpuinfo_max_freq");
  const long first_sibling = ReadNumber(id, "topology/thread_siblings_list");
  return {id, capacity > 0 ? capacity : frequency, first_sibling >= 0 ? first_sibling : id};
}

}  // namespace

Cores FindCores() {
  Cores cores{};
  if (sched_getaffinity(0, sizeof cores.all, &cores.all) != 0) return {{}, {}, 1};

  long slowest = LONG_MAX, fastest = 0;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &cores.all)) continue;
    const Cpu cpu = Describe(id);
    slowest = std::min(slowest, cpu.speed);
    fastest = std::max(fastest, cpu.speed);
  }

  // Cores of one design can differ by a few per cent, which does not make any of them little.
  const bool has_little = slowest > 0 && slowest < 0.85 * fastest;
  cpu_set_t big_cores{};
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &cores.all)) continue;
    const Cpu cpu = Describe(id);
    if (has_little && cpu.speed == slowest) continue;
    CPU_SET(cpu.id, &cores.big);
    CPU_SET(cpu.core, &big_cores);
  }
  cores.big_count = CPU_COUNT(&big_cores);
  return cores;
}

}  // namespace crossdeploy
