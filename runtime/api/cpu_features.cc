#include "cpu_features.h"

#include <cstdint>

#include "cores.h"

#if defined(__x86_64__)
#include <cpuid.h>

#include <array>
#else
#include <sys/auxv.h>
#endif

namespace crossdeploy {
namespace {

#if defined(__x86_64__)

enum Register { kEax, kEbx, kEcx, kEdx };

// The registers that the kernel must save for a feature to be usable, as bits of XCR0.
constexpr uint32_t kYmm = 0x06;
constexpr uint32_t kZmm = 0xe6;

struct Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Register where;
  int bit;
  uint32_t state = 0;
};

constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"fma", 1, 0, kEcx, 12, kYmm},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"avx", 1, 0, kEcx, 28, kYmm},
    {"f16c", 1, 0, kEcx, 29, kYmm},
    {"bmi", 7, 0, kEbx, 3},
    {"avx2", 7, 0, kEbx, 5, kYmm},
    {"bmi2", 7, 0, kEbx, 8},
    {"avx512f", 7, 0, kEbx, 16, kZmm},
    {"avx512dq", 7, 0, kEbx, 17, kZmm},
    {"avx512ifma", 7, 0, kEbx, 21, kZmm},
    {"avx512cd", 7, 0, kEbx, 28, kZmm},
    {"avx512bw", 7, 0, kEbx, 30, kZmm},
    {"avx512vl", 7, 0, kEbx, 31, kZmm},
    {"avx512vbmi", 7, 0, kEcx, 1, kZmm},
    {"avx512vbmi2", 7, 0, kEcx, 6, kZmm},
    {"gfni", 7, 0, kEcx, 8},
    {"avx512vnni", 7, 0, kEcx, 11, kZmm},
    {"avx512bitalg", 7, 0, kEcx, 12, kZmm},
    {"avx512vpopcntdq", 7, 0, kEcx, 14, kZmm},
    {"avx512fp16", 7, 0, kEdx, 23, kZmm},
    {"avxvnni", 7, 1, kEax, 4, kYmm},
    {"avx512bf16", 7, 1, kEax, 5, kZmm},
    {"lzcnt", 0x80000001, 0, kEcx, 5},
    {"sse4a", 0x80000001, 0, kEcx, 6},
};

std::array<unsigned, 4> Cpuid(uint32_t leaf, uint32_t subleaf) {
  std::array<unsigned, 4> values{};
  __get_cpuid_count(leaf, subleaf, &values[kEax], &values[kEbx], &values[kEcx], &values[kEdx]);
  return values;
}

// Each leaf is read once: in a virtual machine, the instruction traps.
bool CpuidBit(uint32_t leaf, uint32_t subleaf, Register where, int bit) {
  static const std::array<unsigned, 4> basic = Cpuid(1, 0), extended = Cpuid(0x80000001, 0),
                                       structured[] = {Cpuid(7, 0), Cpuid(7, 1)};
  return (leaf == 1 ? basic : leaf == 7 ? structured[subleaf] : extended)[where] >> bit & 1;
}

uint32_t SavedState() {
  constexpr int kOsxsave = 27;
  if (!CpuidBit(1, 0, kEcx, kOsxsave)) return 0;
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool Present(const Feature& feature) {
  return CpuidBit(feature.leaf, feature.subleaf, feature.where, feature.bit) &&
         (SavedState() & feature.state) == feature.state;
}

#else

// The bits are the kernel's (asm/hwcap.h), spelt out because old sysroots lack the later ones.
struct Feature {
  std::string_view name;
  int bit;
  unsigned long word = AT_HWCAP;
};

constexpr Feature kFeatures[] = {
#if defined(__aarch64__)
    {"fp-armv8", 0},
    {"neon", 1},
    {"lse", 8},
    {"fullfp16", 10},
    {"rdm", 12},
    {"complxnum", 14},
    {"sha3", 17},
    {"dotprod", 20},
    {"sve", 22},
    {"fp16fml", 23},
    {"sve2", 1, AT_HWCAP2},
    {"fptoint", 8, AT_HWCAP2},
    {"i8mm", 13, AT_HWCAP2},
    {"bf16", 14, AT_HWCAP2},
    {"sme", 23, AT_HWCAP2},
    {"cssc", 34, AT_HWCAP2},
    {"sme2", 37, AT_HWCAP2},
    {"mops", 43, AT_HWCAP2},
#elif defined(__arm__)
    {"vfp2", 6},  {"neon", 12},      {"vfp3", 13},  {"vfp3d16", 13},
    {"vfp4", 16}, {"hwdiv-arm", 17}, {"hwdiv", 18},
#elif defined(__riscv)
    {"a", 'a' - 'a'}, {"c", 'c' - 'a'}, {"d", 'd' - 'a'},
    {"f", 'f' - 'a'}, {"m", 'm' - 'a'}, {"v", 'v' - 'a'},
#else
#error "list this architecture's features here"
#endif
};

bool Present(const Feature& feature) {
  if (!(getauxval(feature.word) >> feature.bit & 1)) return false;
#if defined(__aarch64__)
  if (feature.name != "fp-armv8" && feature.name != "neon") {
    static const bool doubtful = MayOverstateFeatures();
    return !doubtful;
  }
#endif
  return true;
}

#endif

}  // namespace

bool CpuLacks(std::string_view name) {
  if (name.starts_with('+')) name.remove_prefix(1);
  for (const Feature& feature : kFeatures) {
    if (feature.name == name) return !Present(feature);
  }
  return false;
}

}  // namespace crossdeploy
