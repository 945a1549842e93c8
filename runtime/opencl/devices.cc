#include <dlfcn.h>

#include <algorithm>

#include "api.h"

namespace crossdeploy::gpu {
namespace {

constexpr cl_int kNoPlatform = -1001;  // The ICD loader's CL_PLATFORM_NOT_FOUND_KHR.

Api LoadApi(void* library) {
  // A Pixel's library must be switched on, and hands out its functions by name.
  const auto enable = reinterpret_cast<void (*)()>(dlsym(library, "enableOpenCL"));
  const auto find = reinterpret_cast<void* (*)(const char*)>(dlsym(library, "loadOpenCLPointer"));
  if (enable != nullptr) enable();
  const auto need = [&](const char* name) {
    void* function = find != nullptr ? find(name) : dlsym(library, name);
    if (function == nullptr) throw Failure(CD_ERROR_UNSUPPORTED, std::string("it has no ") + name);
    return function;
  };
  Api api;
#define CD_FIND(name) api.name = reinterpret_cast<decltype(api.name)>(need(#name));
  CD_OPENCL_FUNCTIONS(CD_FIND)
#undef CD_FIND
  return api;
}

Device Describe(const Api& api, cl_platform_id platform, cl_device_id id) {
  const auto text = [&](cl_device_info name) { return TextOf(api.clGetDeviceInfo, id, name); };
  const auto number = [&](cl_device_info name, auto value) {
    Check(api.clGetDeviceInfo(id, name, sizeof value, &value, nullptr), "clGetDeviceInfo");
    return value;
  };
  size_t shape[8] = {};
  api.clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof shape, shape, nullptr);
  const bool unified = number(CL_DEVICE_HOST_UNIFIED_MEMORY, cl_bool{});
  Kind kind = Kind::kSoftware;
  if ((number(CL_DEVICE_TYPE, cl_device_type{}) & CL_DEVICE_TYPE_CPU) == 0) {
    kind = unified ? Kind::kIntegrated : Kind::kDiscrete;
  }
  return {
      .name = text(CL_DEVICE_NAME),
      .driver = text(CL_DEVICE_VERSION) + ", driver " + text(CL_DRIVER_VERSION),
      .kind = kind,
      .half_arithmetic = text(CL_DEVICE_EXTENSIONS).find("cl_khr_fp16") != std::string::npos,
      .unified_memory = unified,
      .limits = {.work_group_size = number(CL_DEVICE_MAX_WORK_GROUP_SIZE, size_t{}),
                 .work_group_shape = {shape[0], shape[1], shape[2]},
                 .local_memory = number(CL_DEVICE_LOCAL_MEM_SIZE, cl_ulong{}),
                 .memory = number(CL_DEVICE_GLOBAL_MEM_SIZE, cl_ulong{}),
                 .largest_buffer = number(CL_DEVICE_MAX_MEM_ALLOC_SIZE, cl_ulong{})},
      .open = [=](const Device& device) { return OpenDriver(api, platform, id, device); },
  };
}

}  // namespace

const char kApiName[] = "OpenCL";

std::vector<Device> DevicesOf(void* library) {
  constexpr cl_uint kMost = 16;
  const Api api = LoadApi(library);
  cl_platform_id platforms[kMost];
  cl_uint platform_count = 0;
  const cl_int status = api.clGetPlatformIDs(kMost, platforms, &platform_count);
  if (status == kNoPlatform || (status == CL_SUCCESS && platform_count == 0)) {
    throw Failure(CD_ERROR_UNSUPPORTED,
                  "it has no platform; /etc/OpenCL/vendors names no driver that loads");
  }
  Check(status, "clGetPlatformIDs");
  std::vector<Device> devices;
  for (cl_platform_id platform : std::span(platforms, std::min(platform_count, kMost))) {
    cl_device_id ids[kMost];
    cl_uint count = 0;
    if (api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMost, ids, &count) != CL_SUCCESS)
      continue;
    for (cl_device_id id : std::span(ids, std::min(count, kMost))) {
      devices.push_back(Describe(api, platform, id));
    }
  }
  if (devices.empty()) {
    throw Failure(CD_ERROR_UNSUPPORTED,
                  "it has no device; may this user open the GPU under /dev? Mesa's driver also "
                  "needs RUSTICL_ENABLE, such as =panfrost, under the board file's 'environment'");
  }
  return devices;
}

void Check(cl_int status, std::string_view what) {
  const auto fail = [&](cd_status code, const std::string& name) {
    throw Failure(code, std::string(what) + " failed with " + name);
  };
#define CD_CASE(name, code) \
  if (status == name) fail(code, #name)
  if (status == CL_SUCCESS) return;
  CD_CASE(CL_MEM_OBJECT_ALLOCATION_FAILURE, CD_ERROR_MEMORY);
  CD_CASE(CL_OUT_OF_HOST_MEMORY, CD_ERROR_MEMORY);
  CD_CASE(CL_OUT_OF_RESOURCES, CD_ERROR_MEMORY);
  CD_CASE(CL_INVALID_BUFFER_SIZE, CD_ERROR_MEMORY);
  CD_CASE(CL_DEVICE_NOT_AVAILABLE, CD_ERROR_UNSUPPORTED);
  CD_CASE(CL_INVALID_KERNEL_NAME, CD_ERROR_LOAD);
  CD_CASE(CL_INVALID_WORK_GROUP_SIZE, CD_ERROR_UNSUPPORTED);
#undef CD_CASE
  fail(CD_ERROR_RUN, "OpenCL error " + std::to_string(status));
}

}  // namespace crossdeploy::gpu
