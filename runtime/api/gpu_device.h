// A GPU's memory and limits, as TVM's device interface.
#ifndef CROSSDEPLOY_API_GPU_DEVICE_H_
#define CROSSDEPLOY_API_GPU_DEVICE_H_

#include <tvm/runtime/device_api.h>

#include <string>

#include "gpu.h"
#include "log.h"

namespace crossdeploy {

namespace ffi = tvm::ffi;
namespace runtime = tvm::runtime;

class GpuDevice final : public runtime::DeviceAPI {
 public:
  explicit GpuDevice(Gpu& gpu) : gpu_(gpu) {}

  void SetDevice(DLDevice device) override {
    if (device.device_id != 0) {
      ThrowGpuError(CD_ERROR_UNSUPPORTED,
                    "only device 0 is served; CROSSDEPLOY_GPU says which that is");
    }
  }

  void GetAttr(DLDevice device, runtime::DeviceAttrKind kind, ffi::Any* value) override {
    if (kind == runtime::kExist) {
      *value = int{device.device_id == 0 && Exists()};
      return;
    }
    SetDevice(device);
    const auto number = [](uint64_t count) { return static_cast<int64_t>(count); };
    const cd_gpu_limits& limits = gpu_.limits();
    cd_gpu_info info;
    gpu_.table().describe(&info);
    if (kind == runtime::kMaxThreadsPerBlock) *value = number(limits.work_group_size);
    if (kind == runtime::kWarpSize) *value = 1;
    if (kind == runtime::kMaxSharedMemoryPerBlock) *value = number(limits.local_memory);
    if (kind == runtime::kTotalGlobalMemory) *value = number(limits.memory);
    if (kind == runtime::kDeviceName) *value = ffi::String(info.name);
    if (kind == runtime::kDriverVersion) *value = ffi::String(info.driver);
    if (kind == runtime::kMaxThreadDimensions) {
      const auto text = [&](int axis) { return std::to_string(limits.work_group_shape[axis]); };
      *value = ffi::String('[' + text(0) + ", " + text(1) + ", " + text(2) + ']');
    }
  }

  using DeviceAPI::AllocDataSpace;
  void* AllocDataSpace(DLDevice device, size_t size, size_t, DLDataType) override {
    SetDevice(device);
    void* buffer;
    gpu_.Check(gpu_.table().allocate(size, &buffer));
    return buffer;
  }

  void FreeDataSpace(DLDevice, void* buffer) override { gpu_.table().release(buffer); }

  void StreamSync(DLDevice, TVMStreamHandle) override { gpu_.Check(gpu_.table().finish()); }

 private:
  using DeviceAPI::CopyDataFromTo;
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      DLDevice source, DLDevice target, DLDataType, TVMStreamHandle) override {
    if (size == 0) return;
    const cd_gpu_table& table = gpu_.table();
    void* const origin = const_cast<void*>(from);
    if (source.device_type == kDLCPU) {
      gpu_.Check(table.upload(to, to_offset, static_cast<char*>(origin) + from_offset, size));
    } else if (target.device_type == kDLCPU) {
      gpu_.Check(table.download(origin, from_offset, static_cast<char*>(to) + to_offset, size));
      gpu_.Check(table.finish());
    } else {
      gpu_.Check(table.copy(origin, from_offset, to, to_offset, size));
    }
  }

  bool Exists() {
    try {
      gpu_.table();
      return true;
    } catch (const ffi::Error& error) {
      Log(Level::kWarning, error.message());
      return false;
    }
  }

  Gpu& gpu_;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_GPU_DEVICE_H_
