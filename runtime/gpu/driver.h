// What OpenCL and Vulkan each provide. Calls come one at a time, and failures are exceptions.
#ifndef CROSSDEPLOY_GPU_DRIVER_H_
#define CROSSDEPLOY_GPU_DRIVER_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../api/failure.h"
#include "table.h"

namespace crossdeploy::gpu {

class Program {
 public:
  virtual ~Program() = default;
  virtual void Launch(const cd_gpu_launch& launch) = 0;
};

// Buffers are the driver's own handles, which are never null.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual void* Allocate(size_t size) = 0;
  virtual void Free(void* buffer) = 0;  // Only after Finish.
  virtual void Upload(void* buffer, size_t offset, const char* data, size_t size) = 0;
  virtual void Download(void* buffer, size_t offset, char* data, size_t size) = 0;
  virtual void Copy(void* from, size_t from_offset, void* to, size_t to_offset, size_t size) = 0;
  virtual std::unique_ptr<Program> Load(std::string_view code,
                                        std::span<const cd_gpu_signature> kernels) = 0;
  virtual void Finish() = 0;
  virtual void StartTiming() = 0;
  virtual std::vector<double> StopTiming() = 0;  // Microseconds, for each launch.

  uint64_t submits = 0;
  uint64_t recordings = 0;
  uint64_t compiled = 0;
};

enum class Kind { kSoftware, kIntegrated, kDiscrete };  // The later, the better.

struct Device {
  std::string name;
  std::string driver;  // With its version.
  Kind kind;
  bool half_arithmetic;
  bool unified_memory;  // The CPU can use its buffers where they are.
  cd_gpu_limits limits;
  std::function<std::unique_ptr<Driver>(const Device&)> open;
  std::string library = {};
};

// Each back end defines these two.
extern const char kApiName[];
// The devices that a library from dlopen offers. If there are none, it throws the reason.
std::vector<Device> DevicesOf(void* library);

std::string SizeText(uint64_t bytes);

}  // namespace crossdeploy::gpu

#endif  // CROSSDEPLOY_GPU_DRIVER_H_
