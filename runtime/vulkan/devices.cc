#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "api.h"

namespace crossdeploy::gpu {
namespace {

using HalfFeatures = VkPhysicalDeviceShaderFloat16Int8FeaturesKHR;
constexpr auto kHalfFeatures = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR;
constexpr const char* kHalfExtension = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME;

template <typename Item, typename Query, typename... Arguments>
std::vector<Item> ListOf(Query query, Arguments... arguments) {
  uint32_t count = 0;
  query(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  if (count != 0) query(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

std::string VersionText(uint32_t version) {
  return std::to_string(VK_API_VERSION_MAJOR(version)) + '.' +
         std::to_string(VK_API_VERSION_MINOR(version)) + '.' +
         std::to_string(VK_API_VERSION_PATCH(version));
}

void ReadFeatures(Context& vk) {
  auto features = Blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  auto half = Blank<HalfFeatures>(kHalfFeatures);
  for (const auto& extension : ListOf<VkExtensionProperties>(
           vk.vkEnumerateDeviceExtensionProperties, vk.physical, nullptr)) {
    if (std::strcmp(extension.extensionName, kHalfExtension) == 0) features.pNext = &half;
  }
  vk.vkGetPhysicalDeviceFeatures2(vk.physical, &features);
  vk.half_arithmetic = half.shaderFloat16;
  vk.long_integers = features.features.shaderInt64;
}

bool FindQueue(Context& vk) {
  vk.family = 0;
  for (const auto& family :
       ListOf<VkQueueFamilyProperties>(vk.vkGetPhysicalDeviceQueueFamilyProperties, vk.physical)) {
    vk.timestamp_bits = family.timestampValidBits;
    if (family.queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
    ++vk.family;
  }
  return false;
}

// A card also has such memory, but the CPU reaches it over a bus.
bool HasUnifiedMemory(const Context& vk) {
  return vk.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
         std::ranges::any_of(std::span(vk.memory.memoryTypes, vk.memory.memoryTypeCount),
                             [](const VkMemoryType& type) {
                               return (type.propertyFlags & kUnifiedMemory) == kUnifiedMemory;
                             });
}

std::unique_ptr<Driver> Open(Context vk, const Device& device) {
  vk.unified_memory = device.unified_memory;
  const float priority = 1;
  auto queue = Blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue.queueFamilyIndex = vk.family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  VkPhysicalDeviceFeatures features{};
  features.shaderInt64 = vk.long_integers;
  auto half = Blank<HalfFeatures>(kHalfFeatures);
  half.shaderFloat16 = VK_TRUE;

  auto info = Blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.pEnabledFeatures = &features;
  if (vk.half_arithmetic) {
    info.pNext = &half;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &kHalfExtension;
  }
  Check(vk.vkCreateDevice(vk.physical, &info, nullptr, &vk.device), "vkCreateDevice");
  return OpenDriver(vk);
}

Device Describe(const Context& vk) {
  const VkPhysicalDeviceLimits& limits = vk.properties.limits;
  const uint32_t* shape = limits.maxComputeWorkGroupSize;
  uint64_t memory = 0;
  for (const VkMemoryHeap& heap : std::span(vk.memory.memoryHeaps, vk.memory.memoryHeapCount)) {
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
      memory = std::max<uint64_t>(memory, heap.size);
  }
  const VkPhysicalDeviceType type = vk.properties.deviceType;
  return {
      .name = vk.properties.deviceName,
      .driver = "Vulkan " + VersionText(vk.properties.apiVersion) + ", driver " +
                std::to_string(vk.properties.driverVersion),
      .kind = type == VK_PHYSICAL_DEVICE_TYPE_CPU            ? Kind::kSoftware
              : type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? Kind::kDiscrete
                                                             : Kind::kIntegrated,
      .half_arithmetic = vk.half_arithmetic,
      .unified_memory = HasUnifiedMemory(vk),
      .limits = {.work_group_size = limits.maxComputeWorkGroupInvocations,
                 .work_group_shape = {shape[0], shape[1], shape[2]},
                 .local_memory = limits.maxComputeSharedMemorySize,
                 .memory = memory,
                 .largest_buffer = limits.maxStorageBufferRange},
      .open = [vk](const Device& device) { return Open(vk, device); },
  };
}

}  // namespace

const char kApiName[] = "Vulkan";

std::vector<Device> DevicesOf(void* library) {
  const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(library, "vkGetInstanceProcAddr"));
  if (find == nullptr) throw Failure(CD_ERROR_UNSUPPORTED, "it has no vkGetInstanceProcAddr");
  VkInstance instance = nullptr;
  const auto need = [&](const char* name) {
    if (const PFN_vkVoidFunction function = find(instance, name)) return function;
    throw Failure(CD_ERROR_UNSUPPORTED, std::string("it is older than Vulkan 1.1: no ") + name);
  };
  need("vkEnumerateInstanceVersion");
  auto application = Blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "crossdeploy";
  application.apiVersion = VK_API_VERSION_1_1;
  auto info = Blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(need("vkCreateInstance"));
  const VkResult result = create(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    throw Failure(CD_ERROR_UNSUPPORTED, "this loader finds no driver in its vulkan/icd.d folders");
  }
  Check(result, "vkCreateInstance");

  Context vk{};
#define CD_FIND(name) vk.name = reinterpret_cast<PFN_##name>(need(#name));
  CD_VULKAN_FUNCTIONS(CD_FIND)
#undef CD_FIND
  std::vector<Device> devices;
  std::string reason = "it has no device; may this user open the GPU under /dev?";
  for (VkPhysicalDevice physical :
       ListOf<VkPhysicalDevice>(vk.vkEnumeratePhysicalDevices, instance)) {
    vk.physical = physical;
    vk.vkGetPhysicalDeviceProperties(physical, &vk.properties);
    vk.vkGetPhysicalDeviceMemoryProperties(physical, &vk.memory);
    if (vk.properties.apiVersion < VK_API_VERSION_1_1 || !FindQueue(vk)) {
      reason = std::string(vk.properties.deviceName) + " has Vulkan " +
               VersionText(vk.properties.apiVersion) + ", and 1.1 with a compute queue is needed";
      continue;
    }
    ReadFeatures(vk);
    devices.push_back(Describe(vk));
  }
  if (devices.empty()) throw Failure(CD_ERROR_UNSUPPORTED, reason);
  return devices;
}

void Check(VkResult result, std::string_view what) {
  const auto fail = [&](cd_status code, const std::string& name) {
    throw Failure(code, std::string(what) + " failed with " + name);
  };
#define CD_CASE(name, code) \
  if (result == name) fail(code, #name)
  if (result == VK_SUCCESS) return;
  CD_CASE(VK_ERROR_OUT_OF_HOST_MEMORY, CD_ERROR_MEMORY);
  CD_CASE(VK_ERROR_OUT_OF_DEVICE_MEMORY, CD_ERROR_MEMORY);
  CD_CASE(VK_ERROR_TOO_MANY_OBJECTS, CD_ERROR_MEMORY);
  CD_CASE(VK_ERROR_INITIALIZATION_FAILED, CD_ERROR_UNSUPPORTED);
#undef CD_CASE
  if (result == VK_ERROR_DEVICE_LOST) {
    fail(CD_ERROR_RUN,
         "VK_ERROR_DEVICE_LOST: the driver reset the GPU, most often because one kernel outlasted "
         "its time limit (dmesg says). Start the program again; if it recurs, use smaller inputs, "
         "precision=fp16 or backend=cpu");
  }
  fail(CD_ERROR_RUN, "Vulkan error " + std::to_string(result));
}

}  // namespace crossdeploy::gpu
