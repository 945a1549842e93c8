#include "choice.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "settings.h"

namespace crossdeploy::gpu {
namespace {

const char* Wanted() {
  const char* name = std::getenv("CROSSDEPLOY_GPU");
  return name != nullptr ? name : "";
}

struct Search {
  // Unless `everywhere`, it ends at the first library with a GPU: two drivers in one process clash.
  explicit Search(bool everywhere) {
    for (const char* path = cd_board_gpu.libraries; *path != '\0'; path += std::strlen(path) + 1) {
      const bool settled = best >= 0 && devices[best].kind != Kind::kSoftware;
      if (settled && !everywhere) break;
      try {
        Try(path, settled);
      } catch (const Failure& failure) {
        failures += std::string("\n  ") + path + ": " + failure.what();
      }
    }
  }

  // Drivers start threads and register exit handlers, so none is ever unloaded.
  void Try(const std::string& path, bool settled) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      const std::string reason = dlerror();
      throw Failure(CD_ERROR_UNSUPPORTED,
                    reason.substr(reason.starts_with(path + ": ") ? path.size() + 2 : 0));
    }
    if (std::find(libraries.begin(), libraries.end(), library) != libraries.end()) return;
    libraries.push_back(library);
    for (Device& device : DevicesOf(library)) {
      device.library = path;
      if (const char* staged = std::getenv("CROSSDEPLOY_GPU_STAGING"); staged && *staged == '1') {
        device.unified_memory = false;
      }
      // Some of these call themselves GPUs.
      for (const char* name : {"llvmpipe", "SwiftShader"}) {
        if (device.name.find(name) != std::string::npos) device.kind = Kind::kSoftware;
      }
      const bool better = best < 0 || (!settled && device.kind > devices[best].kind);
      if (better && device.name.find(Wanted()) != std::string::npos) {
        best = static_cast<int>(devices.size());
      }
      devices.push_back(std::move(device));
    }
  }

  std::vector<void*> libraries;
  std::vector<Device> devices;
  int best = -1;
  std::string failures;
};

std::string Shortfalls(const Device& device) {
  std::string text;
  const auto check = [&](const char* key, uint64_t promised, uint64_t found) {
    if (found >= promised) return;
    text += std::string(text.empty() ? "" : ", and ") + key + " is " + std::to_string(found) +
            ", not " + std::to_string(promised);
  };
  const cd_gpu_limits& limits = device.limits;
  check("work_group_size", cd_board_gpu.work_group_size,
        std::min(limits.work_group_size, limits.work_group_shape[0]));
  check("local_memory", cd_board_gpu.local_memory, limits.local_memory);
  return text;
}

}  // namespace

Device ChooseDevice() {
  const Search search(false);
  const std::string api = kApiName;
  if (search.devices.empty()) {
    throw Failure(CD_ERROR_UNSUPPORTED, "no " + api +
                                            " driver was found. Tried:" + search.failures +
                                            "\nInstall the board's driver, or add its path to "
                                            "`libraries` under `backends` in the board file");
  }
  if (search.best < 0) {
    throw Failure(CD_ERROR_UNSUPPORTED, "no " + api + " device has '" + Wanted() +
                                            "' in its name, as CROSSDEPLOY_GPU asks; model_run "
                                            "--devices lists them");
  }
  const Device& device = search.devices[search.best];
  if (const std::string text = Shortfalls(device); !text.empty()) {
    throw Failure(CD_ERROR_UNSUPPORTED, device.name +
                                            " has less than the board file promised: " + text +
                                            "; correct that under `backends`, and build again");
  }
  return device;
}

std::string ListDevices() {
  const Search search(true);
  std::string text = std::string(kApiName) + (search.devices.empty() ? ": no device" : ":");
  for (int index = 0; const Device& device : search.devices) {
    const std::string shortfalls = Shortfalls(device);
    text += (index++ == search.best ? "\n* " : "\n  ") + device.name;
    text +=
        device.kind == Kind::kSoftware ? ": a software renderer on the CPU, not a GPU" : ": GPU";
    text += "\n    " + device.driver + ", through " + device.library;
    text += "\n    work_group_size: " + std::to_string(device.limits.work_group_size) +
            ", local_memory: " + std::to_string(device.limits.local_memory) +
            ", fp16: " + (device.half_arithmetic ? "true" : "false") + ", with " +
            SizeText(device.limits.memory) + " of memory";
    if (device.unified_memory) text += " that the CPU shares";
    if (!shortfalls.empty()) text += "\n    less than the board file promised: " + shortfalls;
  }
  return text + search.failures + '\n';
}

std::string SizeText(uint64_t bytes) {
  if (bytes < 100'000) return std::to_string(bytes) + " bytes";
  char text[32];
  std::snprintf(text, sizeof text, "%.1f MB", static_cast<double>(bytes) / 1e6);
  return text;
}

}  // namespace crossdeploy::gpu
