// Work waits in a list until its result is wanted, and is then submitted with one wait. A list that
// was seen before is not recorded again. Where memory is unified, the CPU reads and writes the
// kernels' own buffers; elsewhere data goes through a staging buffer.
#include <algorithm>
#include <cstring>
#include <list>
#include <optional>
#include <utility>

#include "recording.h"

namespace crossdeploy::gpu {
namespace {

constexpr size_t kStagingSize = 16 << 20;
constexpr size_t kAtom = 256;               // The largest nonCoherentAtomSize that Vulkan allows.
constexpr size_t kMostUncached = 64 << 10;  // Beyond it, the GPU copies faster than the CPU reads.
constexpr size_t kMostCommands = 8192;
constexpr size_t kMostRecordings = 16;

struct Memory {
  // Takes the first type of memory with all that is `needed` and `liked`, or else `needed`. It is
  // mapped if the CPU was to see it, and can.
  Memory(const Context& vk, size_t size, VkMemoryPropertyFlags needed,
         VkMemoryPropertyFlags liked) {
    auto info = Blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = size;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CD_CREATE(buffer, vk, Buffer, info);
    VkMemoryRequirements requirements;
    vk.vkGetBufferMemoryRequirements(vk.device, buffer, &requirements);
    const auto find = [&](VkMemoryPropertyFlags flags) {
      uint32_t type = 0;
      while (type < vk.memory.memoryTypeCount &&
             !(requirements.memoryTypeBits >> type & 1 &&
               (vk.memory.memoryTypes[type].propertyFlags & flags) == flags)) {
        ++type;
      }
      return type;
    };
    auto request = Blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
    request.allocationSize = requirements.size;
    request.memoryTypeIndex = find(needed | liked);
    if (request.memoryTypeIndex == vk.memory.memoryTypeCount)
      request.memoryTypeIndex = find(needed);
    memory.Create(vk.device, vk.vkAllocateMemory, vk.vkFreeMemory, request, "vkAllocateMemory");
    Check(vk.vkBindBufferMemory(vk.device, buffer, memory, 0), "vkBindBufferMemory");
    const VkMemoryPropertyFlags found =
        vk.memory.memoryTypes[request.memoryTypeIndex].propertyFlags;
    const VkMemoryPropertyFlags shared = needed != 0 ? needed : liked;
    if (!(shared & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) || (found & shared) != shared) return;
    void* place;
    Check(vk.vkMapMemory(vk.device, memory, 0, VK_WHOLE_SIZE, 0, &place), "vkMapMemory");
    mapped = static_cast<char*>(place);
    cached = found & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  }

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  char* mapped = nullptr;
  bool cached = false;
};

VkBuffer BufferOf(void* handle) { return static_cast<Memory*>(handle)->buffer; }

class VulkanDriver final : public Driver {
 public:
  explicit VulkanDriver(const Context& context) : vk_(context) {
    vk_.vkGetDeviceQueue(vk_.device, vk_.family, 0, &queue_);
    CD_CREATE(fence_, vk_, Fence, Blank<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO));
  }

  void* Allocate(size_t size) override {
    constexpr VkMemoryPropertyFlags kOwn = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    return new Memory(vk_, size, 0, vk_.unified_memory ? kUnifiedMemory : kOwn);
  }

  void Free(void* buffer) override {
    recorded_.clear();
    delete static_cast<Memory*>(buffer);
  }

  void Upload(void* buffer, size_t offset, const char* data, size_t size) override {
    if (char* mapped = static_cast<Memory*>(buffer)->mapped) {
      FinishWith(buffer);
      std::memcpy(mapped + offset, data, size);
      return;
    }
    Stage(size, [&](size_t done, size_t place, size_t count) {
      std::memcpy(staging_->mapped + place, data + done, count);
      waiting_.push_back(
          {nullptr, {staging_->buffer, BufferOf(buffer)}, {}, {place, offset + done, count}});
    });
  }

  void Download(void* buffer, size_t offset, char* data, size_t size) override {
    const Memory& memory = *static_cast<Memory*>(buffer);
    if (memory.mapped != nullptr && (memory.cached || size <= kMostUncached)) {
      FinishWith(buffer);
      std::memcpy(data, memory.mapped + offset, size);
      return;
    }
    Stage(size, [&](size_t done, size_t place, size_t count) {
      waiting_.push_back(
          {nullptr, {BufferOf(buffer), staging_->buffer}, {}, {offset + done, place, count}});
      deliveries_.push_back({data + done, place, count});
    });
  }

  void Copy(void* from, size_t from_offset, void* to, size_t to_offset, size_t size) override {
    waiting_.push_back(
        {nullptr, {BufferOf(from), BufferOf(to)}, {}, {from_offset, to_offset, size}});
  }

  std::unique_ptr<Program> Load(std::string_view code,
                                std::span<const cd_gpu_signature> kernels) override {
    auto program = std::make_unique<Kernels>(*this, code, kernels);
    compiled += !program->pipelines.were_cached;
    return program;
  }

  void Finish() override {
    if (waiting_.empty()) return;
    // Taken first: after a failure, none of it may be done later.
    const std::vector<Command> commands = std::exchange(waiting_, {});
    const std::vector<Delivery> deliveries = std::exchange(deliveries_, {});
    auto staged = Blank<VkMappedMemoryRange>(VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE);
    if (staging_) staged.memory = staging_->memory;
    staged.size = std::exchange(staged_, 0);

    const Recording& recording = Recall(commands);
    if (staged.size != 0) Check(vk_.vkFlushMappedMemoryRanges(vk_.device, 1, &staged), "a flush");
    auto submit = Blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submit.commandBufferCount = 1;
    Check(vk_.vkResetFences(vk_.device, 1, fence_.address()), "vkResetFences");
    for (const VkCommandBuffer& buffer : recording.buffers()) {
      submit.pCommandBuffers = &buffer;
      const VkFence fence = &buffer == &recording.buffers().back() ? VkFence(fence_) : VkFence{};
      Check(vk_.vkQueueSubmit(queue_, 1, &submit, fence), "vkQueueSubmit");
      ++submits;
    }
    Check(vk_.vkWaitForFences(vk_.device, 1, fence_.address(), VK_TRUE, UINT64_MAX),
          "waiting for the GPU");
    recording.ReadTimes(times_);
    if (deliveries.empty()) return;
    Check(vk_.vkInvalidateMappedMemoryRanges(vk_.device, 1, &staged), "reading from the GPU");
    for (const Delivery& each : deliveries)
      std::memcpy(each.to, staging_->mapped + each.place, each.size);
  }

  void StartTiming() override {
    if (vk_.timestamp_bits == 0) throw Failure(CD_ERROR_UNSUPPORTED, "this GPU has no timestamps");
    Finish();
    times_.clear();
    timing_ = true;
  }

  std::vector<double> StopTiming() override {
    Finish();
    timing_ = false;
    return times_;
  }

 private:
  struct Delivery {
    char* to;
    size_t place;
    size_t size;
  };

  struct Kernels final : Program {
    Kernels(VulkanDriver& owner, std::string_view code, std::span<const cd_gpu_signature> kernels)
        : driver(owner), pipelines(owner.vk_, code, kernels) {}
    ~Kernels() override { driver.recorded_.clear(); }
    void Launch(const cd_gpu_launch& launch) override {
      driver.Launch(pipelines.all[launch.kernel], launch);
    }

    VulkanDriver& driver;
    Pipelines pipelines;
  };

  void Launch(const Pipeline& pipeline, const cd_gpu_launch& launch) {
    Command command{&pipeline, {}, {}, {}};
    for (int axis = 0; axis < 3; ++axis) {
      command.numbers[axis] = launch.groups[axis];
      if (launch.groups[axis] > vk_.properties.limits.maxComputeWorkGroupCount[axis]) {
        throw Failure(CD_ERROR_UNSUPPORTED, "the kernel " + pipeline.name + " needs " +
                                                std::to_string(launch.groups[axis]) +
                                                " work-groups, which is too many for this GPU");
      }
    }
    for (const cd_gpu_argument& given : std::span(launch.arguments, launch.argument_count)) {
      if (given.buffer != nullptr) {
        command.buffers.push_back(BufferOf(given.buffer));
      } else {
        command.scalars.push_back(given.bits);
      }
    }
    waiting_.push_back(std::move(command));
    if (waiting_.size() >= kMostCommands) Finish();
  }

  // Does the waiting work, if any of it uses this buffer.
  void FinishWith(void* buffer) {
    const auto uses = [&](const Command& command) {
      return std::ranges::count(command.buffers, BufferOf(buffer)) != 0;
    };
    if (std::ranges::any_of(waiting_, uses)) Finish();
  }

  // Gives `move` a place in the staging buffer for each piece of a transfer.
  template <typename Move>
  void Stage(size_t size, Move move) {
    if (!staging_) {
      staging_.emplace(vk_, kStagingSize, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
                       VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    }
    for (size_t done = 0; done < size;) {
      const size_t count = std::min(size - done, kStagingSize);
      if (count > kStagingSize - staged_) Finish();
      move(done, staged_, count);
      staged_ += (count + kAtom - 1) / kAtom * kAtom;
      done += count;
    }
  }

  const Recording& Recall(const std::vector<Command>& commands) {
    const auto found = std::find_if(recorded_.begin(), recorded_.end(), [&](const Recording& each) {
      return each.Repeats(commands, timing_);
    });
    if (found != recorded_.end()) {
      recorded_.splice(recorded_.begin(), recorded_, found);
    } else {
      if (recorded_.size() == kMostRecordings) recorded_.pop_back();
      recorded_.emplace_front(vk_, commands, timing_);
      ++recordings;
    }
    return recorded_.front();
  }

  const Context vk_;
  std::optional<Memory> staging_;
  size_t staged_ = 0;
  VkQueue queue_;
  Owned<VkFence> fence_;
  std::vector<Command> waiting_;
  std::vector<Delivery> deliveries_;
  std::list<Recording> recorded_;  // The latest first.
  bool timing_ = false;
  std::vector<double> times_;
};

}  // namespace

std::unique_ptr<Driver> OpenDriver(const Context& context) {
  return std::make_unique<VulkanDriver>(context);
}

}  // namespace crossdeploy::gpu
