// The tensors that a model carries from one run to the next. A run never changes them: it leaves
// results, which become the state once nothing more can fail.
// compiler/frontend/state.py says how a model's main function takes and gives them.
#ifndef CROSSDEPLOY_API_STATE_H_
#define CROSSDEPLOY_API_STATE_H_

#include <sys/mman.h>
#include <tvm/ffi/container/array.h>
#include <tvm/runtime/tensor.h>

#include <algorithm>
#include <cstring>

#include "model.h"

namespace crossdeploy {

class State {
 public:
  using Tensor = tvm::runtime::Tensor;

  struct Slot {
    const TensorSpec& spec;
    std::vector<int64_t> shape;  // Of the part that is in use.
    std::vector<int64_t> next_shape;
    Tensor tensor;
    Tensor next;        // From the latest run, unless that left this as it was.
    bool fresh = true;  // No run has changed it.
  };

  explicit State(const std::vector<TensorSpec>& specs) {
    for (const TensorSpec& spec : specs) {
      slots_.push_back({spec, spec.shape, spec.shape, {}, {}});
      has_room_ |= spec.room_axis >= 0;
    }
  }

  std::span<Slot> slots() { return slots_; }

  // How many of main's results come before the model's outputs.
  size_t result_count() const { return slots_.size() + has_room_; }

  void Reset() {
    for (Slot& slot : slots_) {
      slot.shape = slot.spec.shape;
      slot.tensor = slot.next = Tensor();
      slot.fresh = true;
    }
  }

  // State that is fresh takes the sizes that it shares with the inputs, such as the batch's.
  std::span<const ShapedInput> Beside(std::span<const ShapedInput> inputs) {
    if (slots_.empty()) return inputs;
    shaped_.clear();
    for (const ShapedInput& input : inputs) shaped_.push_back(input);
    for (Slot& slot : slots_) {
      if (slot.fresh) Adopt(slot, inputs);
      shaped_.push_back({slot.spec.name, slot.spec.axes, slot.shape, true});
    }
    return shaped_;
  }

  void AddArguments(std::vector<tvm::ffi::AnyView>& arguments) {
    for (Slot& slot : slots_) {
      slot.next = Tensor();  // So that this run can reuse its memory.
      if (!slot.tensor.defined()) slot.tensor = Zeros(slot.spec, slot.shape);
      arguments.emplace_back(slot.tensor);
    }
    rulers_.clear();
    for (const Slot& slot : slots_) {
      const int axis = slot.spec.room_axis;
      if (axis < 0) continue;
      const std::string& name = slot.spec.axes[axis].name;
      const auto same = [&](const Ruler& ruler) { return *ruler.dimension == name; };
      if (std::any_of(rulers_.begin(), rulers_.end(), same)) continue;
      rulers_.push_back({&name, Tensor::Empty({slot.shape[axis]}, {kDLInt, 8, 1}, {kDLCPU, 0})});
      arguments.emplace_back(rulers_.back().tensor);
    }
  }

  // Throws unless the state can hold a run's results.
  void Take(const tvm::ffi::Array<tvm::ffi::Any>& results) {
    const Tensor lengths = has_room_ ? results[slots_.size()].cast<Tensor>() : Tensor();
    for (size_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      const Tensor result = results[index].cast<Tensor>();
      if (result.numel() == 0) continue;
      const int64_t length = has_room_ ? static_cast<const int64_t*>(lengths->data)[index] : -1;
      slot.next_shape.assign(result->shape, result->shape + result->ndim);
      if (length >= 0) slot.next_shape[slot.spec.room_axis] = length;
      CheckState({slot.spec.name, slot.spec.axes, slot.next_shape, true});
      slot.next = length < 0 && slot.spec.room_axis >= 0 ? WithRoom(slot, result) : result;
    }
  }

  void Keep() noexcept {
    for (Slot& slot : slots_) {
      if (!slot.next.defined()) continue;
      slot.tensor = std::exchange(slot.next, Tensor());
      slot.shape.swap(slot.next_shape);
      slot.fresh = false;
    }
  }

 private:
  struct Ruler {
    const std::string* dimension;
    Tensor tensor;
  };

  static void Adopt(Slot& slot, std::span<const ShapedInput> inputs) {
    for (size_t axis = 0; axis < slot.shape.size(); ++axis) {
      const std::string& name = slot.spec.axes[axis].name;
      const int64_t size = name.empty() ? -1 : FindSize(inputs, name);
      if (size < 0 || size == slot.shape[axis]) continue;
      slot.shape[axis] = size;
      slot.tensor = Tensor();
    }
  }

  // Its pages take no memory until they are written to.
  static Tensor Zeros(const TensorSpec& spec, std::vector<int64_t> shape) {
    struct Pages {
      void AllocData(DLTensor* tensor) { tensor->data = data; }
      void FreeData(DLTensor*) { munmap(data, size); }
      void* data;
      size_t size;
    };
    if (spec.room_axis >= 0) shape[spec.room_axis] = spec.axes[spec.room_axis].max;
    const size_t size = std::max<size_t>(ByteCount(shape, spec.element_size), 1);
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
      throw Failure(CD_ERROR_MEMORY, "there is no memory for the state " + spec.name);
    }
    return Tensor::FromNDAlloc(Pages{data, size}, tvm::ffi::Shape(shape.begin(), shape.end()),
                               tvm::ffi::StringToDLDataType(spec.dtype), {kDLCPU, 0});
  }

  static Tensor WithRoom(const Slot& slot, const Tensor& plain) {
    const Tensor buffer = Zeros(slot.spec, slot.next_shape);
    const std::span<const int64_t> shape = slot.next_shape;
    const int axis = slot.spec.room_axis;
    const size_t used = ByteCount(shape.subspan(axis), slot.spec.element_size);
    const size_t pitch = used / shape[axis] * buffer->shape[axis];
    const char* source = static_cast<const char*>(plain->data) + plain->byte_offset;
    for (size_t row = 0; row < ByteCount(shape.first(axis), 1); ++row) {
      std::memcpy(static_cast<char*>(buffer->data) + row * pitch, source + row * used, used);
    }
    return buffer;
  }

  std::vector<Slot> slots_;
  std::vector<ShapedInput> shaped_;
  std::vector<Ruler> rulers_;
  bool has_room_ = false;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_STATE_H_
