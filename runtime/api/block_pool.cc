#include "block_pool.h"

#include <sys/sysinfo.h>

#include <algorithm>

#include "failure.h"

namespace crossdeploy {
namespace {

constexpr size_t kLeastBlock = 4096;
constexpr size_t kMostWaste = 4;          // A request takes no block over this many times its size.
constexpr size_t kLongestPlan = 1 << 16;  // A loop can make any number of requests.

// Linux promises more than it has, and kills the process that takes it at its word.
uint64_t BoardMemory() {
  struct sysinfo board;
  if (sysinfo(&board) != 0) return UINT64_MAX;
  return (uint64_t{board.totalram} + board.totalswap) * board.mem_unit;
}

}  // namespace

void Block::Reserve(size_t size, uint64_t others) {
  if (data_ && size <= capacity_) return;
  // With room to spare, a size that creeps up does not allocate on every run.
  const size_t wanted = std::max({size, capacity_ + capacity_ / 4, kLeastBlock});
  const size_t capacity = (wanted + CD_ALIGNMENT - 1) / CD_ALIGNMENT * CD_ALIGNMENT;
  void* data = nullptr;
  if (size + others > BoardMemory() || posix_memalign(&data, CD_ALIGNMENT, capacity) != 0) {
    throw Failure(CD_ERROR_MEMORY,
                  "there is no memory for a tensor of " + std::to_string(size) + " bytes");
  }
  data_.reset(data);
  capacity_ = capacity;
}

// The smallest idle block that fits, or else the largest that can be enlarged, or else a new one.
size_t BlockPool::Choose(size_t size) {
  const size_t none = slots_.size();
  size_t fitting = none, smaller = none;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const size_t capacity = slots_[i].block.capacity();
    if (slots_[i].taken || capacity / kMostWaste > std::max(size, kLeastBlock)) continue;
    if (capacity >= size) {
      if (fitting == none || capacity < slots_[fitting].block.capacity()) fitting = i;
    } else if (smaller == none || capacity > slots_[smaller].block.capacity()) {
      smaller = i;
    }
  }
  if (fitting != none) return fitting;
  if (smaller == none) slots_.emplace_back();
  return smaller;
}

void* BlockPool::Take(size_t size) {
  const size_t request = request_++;
  const auto fits = [&](const Slot& slot) { return !slot.taken && slot.block.capacity() >= size; };
  const bool planned = request < plan_.size() && fits(slots_[plan_[request]]);
  const size_t index = planned ? plan_[request] : Choose(size);
  if (request < kLongestPlan) {
    plan_.resize(std::max(plan_.size(), request + 1));
    plan_[request] = static_cast<uint32_t>(index);
  }
  Block& block = slots_[index].block;
  if (block.data() == nullptr || block.capacity() < size) {
    block.Reserve(size, capacity() - block.capacity());
  }
  slots_[index].taken = true;
  return block.data();
}

void BlockPool::Give(void* data) {
  for (Slot& slot : slots_) {
    if (slot.block.data() == data) slot.taken = false;
  }
}

void BlockPool::Trim() {
  std::erase_if(slots_, [](const Slot& slot) { return !slot.taken; });
  plan_.clear();
}

size_t BlockPool::capacity() const {
  size_t total = 0;
  for (const Slot& slot : slots_) total += slot.block.capacity();
  return total;
}

}  // namespace crossdeploy
