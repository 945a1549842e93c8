#include "recording.h"

namespace crossdeploy::gpu {
namespace {

constexpr VkPipelineStageFlags kKernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kCopies = VK_PIPELINE_STAGE_TRANSFER_BIT;

// Drivers reset the GPU when one submission takes too long: half a second, for V3D and Panfrost.
// These many statements should take the slowest GPU of each kind well under that.
double MostWork(const Context& vk) {
  return vk.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2e10 : 2e8;
}

double WorkOf(const Command& command) {
  if (command.pipeline == nullptr) return 0;
  const auto& groups = command.numbers;
  return command.pipeline->work * static_cast<double>(groups[0] * groups[1] * groups[2]);
}

}  // namespace

Recording::Recording(const Context& vk, const std::vector<Command>& commands, bool timed)
    : vk_(vk), commands_(commands), timed_(timed) {
  MakePools();
  Begin();
  const bool stamped = timestamps_ != VK_NULL_HANDLE;
  if (stamped) vk_.vkCmdResetQueryPool(buffer_, timestamps_, 0, 2 * launches_);
  uint32_t query = 0;
  const auto stamp = [&] {
    if (!stamped) return;
    vk_.vkCmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, query++);
  };
  double work = 0;
  for (const Command& command : commands_) {
    if (command.pipeline != nullptr) {
      if (work > 0 && work + WorkOf(command) > MostWork(vk_)) {
        End();
        Begin();
        work = 0;
      }
      work += WorkOf(command);
      Barrier(kKernels, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
      stamp();
      Launch(command);
      stamp();
    } else {
      Barrier(kCopies, VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
      const VkBufferCopy region{command.numbers[0], command.numbers[1], command.numbers[2]};
      vk_.vkCmdCopyBuffer(buffer_, command.buffers[0], command.buffers[1], 1, &region);
    }
  }
  Barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  End();
}

void Recording::Begin() {
  auto one = Blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
  one.commandPool = pool_;
  one.commandBufferCount = 1;
  Check(vk_.vkAllocateCommandBuffers(vk_.device, &one, &buffer_), "vkAllocateCommandBuffers");
  buffers_.push_back(buffer_);
  const auto begin = Blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  Check(vk_.vkBeginCommandBuffer(buffer_, &begin), "vkBeginCommandBuffer");
}

void Recording::End() { Check(vk_.vkEndCommandBuffer(buffer_), "vkEndCommandBuffer"); }

void Recording::MakePools() {
  auto pool = Blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
  pool.queueFamilyIndex = vk_.family;
  CD_CREATE(pool_, vk_, CommandPool, pool);

  VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
  for (const Command& command : commands_) {
    launches_ += command.pipeline != nullptr;
    size.descriptorCount += static_cast<uint32_t>(command.buffers.size());
  }
  if (launches_ == 0) return;
  auto sets = Blank<VkDescriptorPoolCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO);
  sets.maxSets = launches_;
  sets.poolSizeCount = 1;
  sets.pPoolSizes = &size;
  CD_CREATE(descriptors_, vk_, DescriptorPool, sets);

  if (!timed_) return;
  auto queries = Blank<VkQueryPoolCreateInfo>(VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO);
  queries.queryType = VK_QUERY_TYPE_TIMESTAMP;
  queries.queryCount = 2 * launches_;
  CD_CREATE(timestamps_, vk_, QueryPool, queries);
}

void Recording::Launch(const Command& command) {
  const Pipeline& pipeline = *command.pipeline;
  auto one = Blank<VkDescriptorSetAllocateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO);
  one.descriptorPool = descriptors_;
  one.descriptorSetCount = 1;
  one.pSetLayouts = pipeline.bindings.address();
  VkDescriptorSet set;
  Check(vk_.vkAllocateDescriptorSets(vk_.device, &one, &set), "vkAllocateDescriptorSets");
  auto write = Blank<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
  write.dstSet = set;
  write.descriptorCount = 1;
  write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  for (VkBuffer buffer : command.buffers) {
    const VkDescriptorBufferInfo whole{buffer, 0, VK_WHOLE_SIZE};
    write.pBufferInfo = &whole;
    vk_.vkUpdateDescriptorSets(vk_.device, 1, &write, 0, nullptr);
    ++write.dstBinding;
  }

  constexpr VkPipelineBindPoint kCompute = VK_PIPELINE_BIND_POINT_COMPUTE;
  vk_.vkCmdBindPipeline(buffer_, kCompute, pipeline.handle);
  vk_.vkCmdBindDescriptorSets(buffer_, kCompute, pipeline.layout, 0, 1, &set, 0, nullptr);
  if (!command.scalars.empty()) {
    vk_.vkCmdPushConstants(buffer_, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           static_cast<uint32_t>(command.scalars.size() * sizeof(uint64_t)),
                           command.scalars.data());
  }
  const auto groups = [&](int axis) { return static_cast<uint32_t>(command.numbers[axis]); };
  vk_.vkCmdDispatch(buffer_, groups(0), groups(1), groups(2));
}

// Everything before, in this submission or an earlier one, is done and visible.
void Recording::Barrier(VkPipelineStageFlags next, VkAccessFlags access) {
  auto barrier = Blank<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  barrier.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  barrier.dstAccessMask = access;
  vk_.vkCmdPipelineBarrier(buffer_, kKernels | kCopies, next, 0, 1, &barrier, 0, nullptr, 0,
                           nullptr);
}

void Recording::ReadTimes(std::vector<double>& times) const {
  if (timestamps_ == VK_NULL_HANDLE) return;
  std::vector<uint64_t> ticks(2 * launches_);
  Check(vk_.vkGetQueryPoolResults(vk_.device, timestamps_, 0, 2 * launches_,
                                  ticks.size() * sizeof ticks[0], ticks.data(), sizeof ticks[0],
                                  VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "vkGetQueryPoolResults");
  const uint64_t valid = ~uint64_t{0} >> (64 - vk_.timestamp_bits);
  for (size_t at = 0; at < ticks.size(); at += 2) {
    times.push_back(static_cast<double>((ticks[at + 1] - ticks[at]) & valid) *
                    vk_.properties.limits.timestampPeriod / 1e3);
  }
}

}  // namespace crossdeploy::gpu
