// A list of commands, and the command buffers that were recorded from it.
#ifndef CROSSDEPLOY_VULKAN_RECORDING_H_
#define CROSSDEPLOY_VULKAN_RECORDING_H_

#include <array>

#include "pipelines.h"

namespace crossdeploy::gpu {

// A launch, or without a pipeline, a copy from the first buffer to the second.
struct Command {
  const Pipeline* pipeline;
  std::vector<VkBuffer> buffers;
  std::vector<uint64_t> scalars;
  std::array<uint64_t, 3> numbers;  // The groups; or the two offsets and the size.

  bool operator==(const Command&) const = default;
};

class Recording {
 public:
  Recording(const Context& vk, const std::vector<Command>& commands, bool timed);

  bool Repeats(const std::vector<Command>& commands, bool timed) const {
    return timed == timed_ && commands == commands_;
  }
  // Each is submitted by itself, in this order.
  const std::vector<VkCommandBuffer>& buffers() const { return buffers_; }

  // Adds each launch's microseconds, once a timed recording has run.
  void ReadTimes(std::vector<double>& times) const;

 private:
  void MakePools();
  void Begin();
  void End();
  void Launch(const Command& command);
  void Barrier(VkPipelineStageFlags next, VkAccessFlags access);

  const Context& vk_;
  const std::vector<Command> commands_;
  const bool timed_;
  uint32_t launches_ = 0;
  Owned<VkCommandPool> pool_;
  Owned<VkDescriptorPool> descriptors_;
  Owned<VkQueryPool> timestamps_;
  std::vector<VkCommandBuffer> buffers_;
  VkCommandBuffer buffer_;  // The last of them.
};

}  // namespace crossdeploy::gpu

#endif  // CROSSDEPLOY_VULKAN_RECORDING_H_
