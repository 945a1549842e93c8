// Vulkan 1.1's functions, found in the loader at run time, and one device that is open.
#ifndef CROSSDEPLOY_VULKAN_API_H_
#define CROSSDEPLOY_VULKAN_API_H_

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "../gpu/driver.h"

namespace crossdeploy::gpu {

// clang-format off
#define CD_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory) \
  X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline) \
  X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdPipelineBarrier) X(vkCmdPushConstants) \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) X(vkCreateBuffer) X(vkCreateCommandPool) \
  X(vkCreateComputePipelines) X(vkCreateDescriptorPool) X(vkCreateDescriptorSetLayout) \
  X(vkCreateDevice) X(vkCreateFence) X(vkCreatePipelineCache) X(vkCreatePipelineLayout) \
  X(vkCreateQueryPool) X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) \
  X(vkDestroyDescriptorPool) X(vkDestroyDescriptorSetLayout) X(vkDestroyFence) \
  X(vkDestroyPipeline) X(vkDestroyPipelineCache) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) \
  X(vkDestroyShaderModule) X(vkEndCommandBuffer) X(vkEnumerateDeviceExtensionProperties) \
  X(vkEnumeratePhysicalDevices) X(vkFlushMappedMemoryRanges) X(vkFreeMemory) \
  X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetPhysicalDeviceFeatures2) \
  X(vkGetPhysicalDeviceMemoryProperties) X(vkGetPhysicalDeviceProperties) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) \
  X(vkGetQueryPoolResults) X(vkInvalidateMappedMemoryRanges) X(vkMapMemory) X(vkQueueSubmit) \
  X(vkResetFences) X(vkUpdateDescriptorSets) X(vkWaitForFences)
// clang-format on

struct Context {
#define CD_DECLARE(name) PFN_##name name;
  CD_VULKAN_FUNCTIONS(CD_DECLARE)
#undef CD_DECLARE

  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  bool half_arithmetic;
  bool long_integers;
  bool unified_memory;
  uint32_t family;  // Of the queue.
  uint32_t timestamp_bits;
  VkDevice device;
};

// Memory that is the GPU's own, and that the CPU can use with no flushing.
constexpr VkMemoryPropertyFlags kUnifiedMemory = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                                 VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                                 VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

// Throws unless `result` is VK_SUCCESS.
void Check(VkResult result, std::string_view what);

// A zeroed structure of this type.
template <typename Structure>
Structure Blank(VkStructureType type) {
  Structure structure{};
  structure.sType = type;
  return structure;
}

// One of a device's objects, destroyed with this.
template <typename Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) destroy_(device_, handle_, nullptr);
  }

  // `create` is called as the vkCreate... functions are.
  template <typename Function, typename Info>
  void Create(VkDevice device, Function create, Destroy destroy, const Info& info,
              std::string_view what) {
    Handle made;
    Check(create(device, &info, nullptr, &made), what);
    device_ = device;
    destroy_ = destroy;
    handle_ = made;
  }

  operator Handle() const { return handle_; }
  const Handle* address() const { return &handle_; }

 private:
  VkDevice device_ = nullptr;
  Destroy destroy_ = nullptr;
  Handle handle_ = VK_NULL_HANDLE;
};

#define CD_CREATE(owned, vk, Type, info) \
  (owned).Create((vk).device, (vk).vkCreate##Type, (vk).vkDestroy##Type, info, "vkCreate" #Type)

std::unique_ptr<Driver> OpenDriver(const Context& context);

}  // namespace crossdeploy::gpu

#endif  // CROSSDEPLOY_VULKAN_API_H_
