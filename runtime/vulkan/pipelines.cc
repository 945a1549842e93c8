#include "pipelines.h"

#include <cstring>

#include "../gpu/kernel_cache.h"

namespace crossdeploy::gpu {
namespace {

// From the SPIR-V specification.
constexpr uint32_t kMagic = 0x07230203;
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpCapability = 2 << 16 | 17;
constexpr uint32_t kFloat16 = 9;
constexpr uint32_t kInt64 = 11;

std::vector<uint32_t> TakeModule(std::string_view& code) {
  uint64_t size = 0;
  code.remove_prefix(code.copy(reinterpret_cast<char*>(&size), sizeof size));
  std::vector<uint32_t> words(size <= code.size() && size % 4 == 0 ? size / 4 : 0);
  code.remove_prefix(code.copy(reinterpret_cast<char*>(words.data()), words.size() * 4));
  if (words.size() <= kHeaderWords || words[0] != kMagic) {
    throw Failure(CD_ERROR_LOAD, "its kernels are damaged; copy it again");
  }
  return words;
}

void CheckNeeds(const Context& vk, const std::vector<uint32_t>& words,
                const cd_gpu_signature& kernel) {
  const auto refuse = [&](const std::string& lack, const std::string& setting) {
    throw Failure(CD_ERROR_UNSUPPORTED, std::string(vk.properties.deviceName) + ' ' + lack +
                                            ", which the board file promised; set `" + setting +
                                            "` under `backends`, and build again");
  };
  for (size_t at = kHeaderWords; at + 1 < words.size() && words[at] == kOpCapability; at += 2) {
    const uint32_t needed = words[at + 1];
    if (needed == kFloat16 && !vk.half_arithmetic) refuse("lacks shaderFloat16", "fp16: false");
    if (needed == kInt64 && !vk.long_integers) refuse("lacks shaderInt64", "int64: false");
  }
  if (const uint32_t most = vk.properties.limits.maxPerStageDescriptorStorageBuffers;
      kernel.buffers > most) {
    refuse("cannot give a kernel " + std::to_string(kernel.buffers) + " buffers",
           "buffers: " + std::to_string(most));
  }
}

void MakeLayout(const Context& vk, const cd_gpu_signature& kernel, Pipeline& pipeline) {
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t index = 0; index < kernel.buffers; ++index) {
    bindings.push_back(
        {index, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
  }
  auto set =
      Blank<VkDescriptorSetLayoutCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  set.bindingCount = static_cast<uint32_t>(bindings.size());
  set.pBindings = bindings.data();
  CD_CREATE(pipeline.bindings, vk, DescriptorSetLayout, set);

  const VkPushConstantRange scalars{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    static_cast<uint32_t>(kernel.scalars * sizeof(uint64_t))};
  auto layout = Blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  layout.setLayoutCount = 1;
  layout.pSetLayouts = pipeline.bindings.address();
  layout.pushConstantRangeCount = kernel.scalars != 0;
  layout.pPushConstantRanges = &scalars;
  CD_CREATE(pipeline.layout, vk, PipelineLayout, layout);
}

void Compile(const Context& vk, VkPipelineCache cache, const std::vector<uint32_t>& words,
             Pipeline& pipeline) {
  auto source = Blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
  source.codeSize = words.size() * 4;
  source.pCode = words.data();
  Owned<VkShaderModule> shader;
  CD_CREATE(shader, vk, ShaderModule, source);

  auto info = Blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  info.stage.module = shader;
  info.stage.pName = "main";
  info.layout = pipeline.layout;
  const auto create = [&](VkDevice device, const VkComputePipelineCreateInfo* one,
                          const VkAllocationCallbacks* allocator, VkPipeline* made) {
    return vk.vkCreateComputePipelines(device, cache, 1, one, allocator, made);
  };
  pipeline.handle.Create(vk.device, create, vk.vkDestroyPipeline, info,
                         "compiling the kernel " + pipeline.name);
}

}  // namespace

Pipelines::Pipelines(const Context& vk, std::string_view code,
                     std::span<const cd_gpu_signature> kernels)
    : all(kernels.size()) {
  const VkPhysicalDeviceProperties& device = vk.properties;
  const std::string uuid(reinterpret_cast<const char*>(device.pipelineCacheUUID), VK_UUID_SIZE);
  const CacheEntry entry(device.deviceName + (' ' + std::to_string(device.driverVersion)) + uuid,
                         code);
  std::string data = entry.Read();
  were_cached = !data.empty();
  auto info = Blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  info.initialDataSize = data.size();
  info.pInitialData = were_cached ? data.data() : nullptr;
  Owned<VkPipelineCache> cache;
  CD_CREATE(cache, vk, PipelineCache, info);

  for (size_t index = 0; index < kernels.size(); ++index) {
    const std::vector<uint32_t> words = TakeModule(code);
    all[index].name = kernels[index].name;
    CheckNeeds(vk, words, kernels[index]);
    MakeLayout(vk, kernels[index], all[index]);
    Compile(vk, cache, words, all[index]);
  }
  for (Pipeline& pipeline : all) {
    code.remove_prefix(code.copy(reinterpret_cast<char*>(&pipeline.work), sizeof pipeline.work));
  }

  size_t size = 0;
  if (were_cached || vk.vkGetPipelineCacheData(vk.device, cache, &size, nullptr) != VK_SUCCESS) {
    return;
  }
  data.resize(size);
  if (vk.vkGetPipelineCacheData(vk.device, cache, &size, data.data()) == VK_SUCCESS) {
    entry.Write({data.data(), size});
  }
}

}  // namespace crossdeploy::gpu
