#ifndef CROSSDEPLOY_API_CORES_H_
#define CROSSDEPLOY_API_CORES_H_

#include <sched.h>

namespace crossdeploy {

inline constexpr char kSysfsCpus[] = "/sys/devices/system/cpu";

// The CPUs that a thread may use.
struct Cores {
  cpu_set_t all;
  cpu_set_t big;  // All but the little ones of a big.LITTLE chip, unless that leaves none.
  int big_count;  // The hyper-threads of one core count once.
};

// Those that the calling thread may use now. A phone changes them: it takes cores offline, and
// keeps an app that is in the background off the big ones.
cpu_set_t AllowedCpus();

Cores FindCores(const cpu_set_t& allowed, const char* sysfs = kSysfsCpus);

// Linux reports the instructions that every core has. An early kernel for the Exynos 9810 reports
// those of its little cores, which are Armv8.2, though its big ones are Armv8.0.
bool MayOverstateFeatures(const char* sysfs = kSysfsCpus);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_CORES_H_
