// Opens the GPU libraries, and registers each with TVM as a device, a kind of module and a clock.
#include "gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include "failure.h"
#include "gpu_clocks.h"
#include "gpu_device.h"
#include "gpu_kernels.h"
#include "library.h"
#include "log.h"

namespace crossdeploy {
namespace {

constexpr std::pair<cd_status, const char*> kErrorKinds[] = {{CD_ERROR_MEMORY, "GpuMemoryError"},
                                                             {CD_ERROR_MEMORY, "MemoryError"},
                                                             {CD_ERROR_STATE, "StateError"},
                                                             {CD_ERROR_UNSUPPORTED, "NoGpuError"}};

struct Backend {
  Backend(const char* backend, DLDeviceType type, const char* module_kind, const char* format)
      : name(backend), gpu(backend, type) {
    Define("device_api." + name, [this](auto, auto* result) {
      *result = static_cast<void*>(static_cast<runtime::DeviceAPI*>(&device));
    });
    Define("runtime.timer." + name, [this](auto, auto* result) {
      *result = runtime::Timer(ffi::make_object<GpuTimer>(gpu));
    });
    Define(std::string("ffi.Module.load_from_bytes.") + module_kind,
           [=, this](ffi::PackedArgs arguments, auto* result) {
             const auto bytes = arguments[0].cast<ffi::Bytes>();
             *result = ffi::Module(ffi::make_object<GpuKernels>(gpu, module_kind, format, bytes));
           });
    Define("crossdeploy." + name + ".is_software", [this](auto, auto* result) {
      cd_gpu_info info;
      gpu.table().describe(&info);
      *result = info.software;
    });
    const std::string clock = "crossdeploy." + name + ".stopwatch.";
    Define(clock + "start", [this](auto, auto*) { stopwatch.Start(); });
    Define(clock + "mark", [this](auto, auto*) { stopwatch.Mark(); });
    Define(clock + "read", [this](auto, auto* result) { *result = stopwatch.Read(); });
  }

  static void Define(const std::string& name,
                     std::function<void(ffi::PackedArgs, ffi::Any*)> body) {
    ffi::Function::SetGlobal(name, ffi::Function::FromPacked(std::move(body)));
  }

  const std::string name;
  Gpu gpu;
  GpuDevice device{gpu};
  GpuStopwatch stopwatch{gpu};
};

// Never destroyed, as tensors may be freed at exit. TVM's own Vulkan modules have another layout.
Backend* const kBackends[] = {new Backend("opencl", kDLOpenCL, "opencl", "cl"),
                              new Backend("vulkan", kDLVulkan, "crossdeploy_vulkan", "spv")};

}  // namespace

Gpu* Gpu::Named(const std::string& backend) {
  for (Backend* each : kBackends) {
    if (each->name == backend) return &each->gpu;
  }
  return nullptr;
}

std::string Gpu::ListDevices() {
  std::string text;
  for (Backend* each : kBackends) {
    try {
      text += each->gpu.Load()->list();
    } catch (const ffi::Error& error) {
      if (access(each->gpu.Path().c_str(), F_OK) == 0) text += error.message() + '\n';
    }
  }
  return text;
}

// Beside this library, wherever that is.
std::string Gpu::Path() const {
  Dl_info self;
  const std::string own = dladdr(kBackends, &self) != 0 ? self.dli_fname : "";
  return own.substr(0, own.rfind('/') + 1) + "libcrossdeploy_" + backend_ + ".so";
}

const cd_gpu_table* Gpu::Load() const {
  try {
    const Library library = OpenLibrary(Path());
    void* entry = dlsym(library.get(), "cd_private_gpu");
    if (entry == nullptr) throw Failure(CD_ERROR_LOAD, "it is not ours");
    dlopen(Path().c_str(), RTLD_NOW);  // For good, as are the drivers that it opens.
    return reinterpret_cast<decltype(&cd_private_gpu)>(entry)();
  } catch (const Failure& failure) {
    ThrowGpuError(CD_ERROR_UNSUPPORTED,
                  "cannot load " + Path() + ": " + failure.what() +
                      "; use a bundle that was built with backend=" + backend_);
  }
}

const cd_gpu_table& Gpu::table() {
  const std::lock_guard lock(opening_);
  if (table_ == nullptr) table_ = Load();
  if (!open_) {
    Check(table_->open([](const char* text) { Log(Level::kWarning, text); }, &limits_));
    open_ = true;
  }
  return *table_;
}

const cd_gpu_limits& Gpu::limits() {
  table();
  return limits_;
}

void Gpu::Check(cd_status status) const {
  if (status != CD_OK) ThrowGpuError(status, table_->error());
}

void ThrowGpuError(cd_status status, const std::string& message) {
  for (const auto& [known, kind] : kErrorKinds) {
    if (known == status) throw ffi::Error(kind, message, "");
  }
  throw ffi::Error("RuntimeError", message, "");
}

cd_status GpuStatusOf(const std::exception& error, cd_status otherwise) {
  if (const auto* from_tvm = dynamic_cast<const ffi::Error*>(&error)) {
    for (const auto& [status, kind] : kErrorKinds) {
      if (from_tvm->kind() == kind) return status;
    }
  }
  return otherwise;
}

}  // namespace crossdeploy
