/* Stands in front of the real Vulkan loader, and loses the device at the first submission. */
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static VkResult Lose(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  return VK_ERROR_DEVICE_LOST;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  if (strcmp(name, "vkQueueSubmit") == 0) return (PFN_vkVoidFunction)Lose;
  PFN_vkGetInstanceProcAddr real = dlsym(dlopen(REAL, RTLD_NOW | RTLD_DEEPBIND), __func__);
  return real(instance, name);
}
