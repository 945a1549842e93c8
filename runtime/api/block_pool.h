// Memory for a model's tensors. TVM's pool keeps a buffer of every size that it has ever seen. This
// one keeps about as many blocks as are in use at once, and enlarges them.
#ifndef CROSSDEPLOY_API_BLOCK_POOL_H_
#define CROSSDEPLOY_API_BLOCK_POOL_H_

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace crossdeploy {

// Aligned memory that is only ever enlarged.
class Block {
 public:
  void* data() const { return data_.get(); }
  size_t capacity() const { return capacity_; }

  // Enlarging loses the contents. If it throws, the block is as it was. `others` is the memory that
  // is needed beside this block.
  void Reserve(size_t size, uint64_t others = 0);

 private:
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };

  std::unique_ptr<void, Free> data_;
  size_t capacity_ = 0;
};

// Each request of a run first tries the block that it had in the run before. So a run allocates
// nothing unless one of its tensors is larger than it was then.
class BlockPool {
 public:
  void StartRun() { request_ = 0; }

  void* Take(size_t size);
  void Give(void* data);

  // Returns the idle blocks to the system.
  void Trim();

  size_t capacity() const;

 private:
  struct Slot {
    Block block;
    bool taken = false;
  };

  size_t Choose(size_t size);

  std::vector<Slot> slots_;
  std::vector<uint32_t> plan_;  // The slot of each request.
  size_t request_ = 0;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_BLOCK_POOL_H_
