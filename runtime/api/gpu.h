// The bundle's GPU libraries, which are opened when first needed.
#ifndef CROSSDEPLOY_API_GPU_H_
#define CROSSDEPLOY_API_GPU_H_

#include <mutex>
#include <string>

#include "../gpu/table.h"

namespace crossdeploy {

class Gpu {
 public:
  // Null unless this is the name of a GPU back end.
  static Gpu* Named(const std::string& backend);

  // What each library in the bundle finds, for people.
  static std::string ListDevices();

  Gpu(const char* backend, int device_type) : backend_(backend), device_type_(device_type) {}

  int device_type() const { return device_type_; }

  // Opens the device, the first time. Both throw if that fails.
  const cd_gpu_table& table();
  const cd_gpu_limits& limits();

  // Throws the library's error, if there is one.
  void Check(cd_status status) const;

  // Held for a whole run, so that two models' commands do not mingle.
  std::mutex running;

 private:
  std::string Path() const;
  const cd_gpu_table* Load() const;

  const std::string backend_;
  const int device_type_;
  std::mutex opening_;
  const cd_gpu_table* table_ = nullptr;
  bool open_ = false;
  cd_gpu_limits limits_{};
};

// Throws an error that keeps its status on the way through TVM.
[[noreturn]] void ThrowGpuError(cd_status status, const std::string& message);

// The status that an exception stands for, if it came from a GPU or a kernel; else `otherwise`.
cd_status GpuStatusOf(const std::exception& error, cd_status otherwise);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_GPU_H_
