// A compiled model. This header keeps TVM's own, which are slow to compile, to model.cc.
#ifndef CROSSDEPLOY_API_MODEL_H_
#define CROSSDEPLOY_API_MODEL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "axes.h"
#include "crossdeploy.h"
#include "description.h"
#include "failure.h"

namespace crossdeploy {

// The caller's memory for an input or an output. `data` is null if there is none.
struct Binding {
  bool Overlaps(const void* other, size_t other_size) const {
    const auto own = reinterpret_cast<uintptr_t>(data), start = reinterpret_cast<uintptr_t>(other);
    return size != 0 && other_size != 0 &&
           (own < start ? start - own < size : own - start < other_size);
  }

  void* data = nullptr;
  size_t size = 0;
};

// What decides the numbers that a run's random operators draw.
struct RandomState {
  uint64_t seed;
  uint64_t run;  // How many have succeeded since the seed was set.
};

// What a run is given: a binding for each input and each output, and the random state.
struct Bindings {
  std::span<const Binding> inputs;
  std::span<const Binding> outputs;
  RandomState random;
};

// Failures are exceptions. Indices, sizes and the order of calls are the caller's to check.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Description& description() const = 0;
  // The shape is one that the input's axes allow. Its data is lost, unless this throws.
  virtual void SetInputShape(size_t, std::span<const int64_t>) {
    throw Failure(CD_ERROR_UNSUPPORTED, "its back end takes only the shapes that it starts with");
  }
  virtual void SetInput(size_t index, const void* data, size_t size) = 0;
  // Where an input may be written in place of SetInput, or null if it is not in the CPU's memory.
  virtual void* InputMemory(size_t) { return nullptr; }
  // Reads the bound inputs from their buffers. It may write bound outputs to theirs.
  virtual void Run(const Bindings& bound) = 0;
  // Where an output of the latest run is, or null if only GetOutput can reach it.
  virtual const void* OutputMemory(size_t) const { return nullptr; }
  virtual const int64_t* OutputShape(size_t index) const = 0;
  virtual void GetOutput(size_t index, void* data, size_t size) const = 0;
  virtual const cd_gpu_info* DescribeGpu() { return nullptr; }

  // The inputs, and then the state that a run would meet them with.
  virtual std::span<const ShapedInput> WithState(std::span<const ShapedInput> inputs) {
    return inputs;
  }
  // Run leaves the state as it was. This makes it what the latest run gave.
  virtual void KeepState() noexcept {}
  virtual void ResetState() {}

 protected:
  void CopyBoundInputs(const Bindings& bound) {
    for (size_t index = 0; index < bound.inputs.size(); ++index) {
      const Binding& input = bound.inputs[index];
      if (input.data != nullptr) SetInput(index, input.data, input.size);
    }
  }
};

// Returns a model that TVM's virtual machine runs, or an engine if its description asks for one.
std::unique_ptr<Model> OpenModel(const std::string& path);

// An exception's message, without the traceback that TVM puts before its own.
std::string MessageOf(const std::exception& error);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_MODEL_H_
