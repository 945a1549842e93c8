#ifndef CROSSDEPLOY_VULKAN_PIPELINES_H_
#define CROSSDEPLOY_VULKAN_PIPELINES_H_

#include "api.h"

namespace crossdeploy::gpu {

// A kernel. Its buffers are bound in order, and each scalar has eight bytes of push constants.
struct Pipeline {
  std::string name;
  double work = 1e4;  // Statements that one work-group runs, roughly.
  Owned<VkDescriptorSetLayout> bindings;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
};

struct Pipelines {
  // `code` holds, for each kernel, a 64-bit count of bytes and then its SPIR-V. The `work` of
  // each may follow.
  Pipelines(const Context& vk, std::string_view code, std::span<const cd_gpu_signature> kernels);

  std::vector<Pipeline> all;
  bool were_cached;
};

}  // namespace crossdeploy::gpu

#endif  // CROSSDEPLOY_VULKAN_PIPELINES_H_
