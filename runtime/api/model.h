// A compiled model. This header keeps TVM's own, which are slow to compile, to model.cc.
#ifndef CROSSDEPLOY_API_MODEL_H_
#define CROSSDEPLOY_API_MODEL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "axes.h"
#include "crossdeploy.h"
#include "failure.h"
#include "image.h"
#include "library.h"

namespace crossdeploy {

struct TensorSpec {
  std::string name;
  std::string dtype;
  size_t element_size;
  std::vector<int64_t> shape;  // An input's typical sizes. In an output, -1 where they vary.
  std::vector<Axis> axes;
  std::optional<ImageSpec> image;  // Set for an input that takes frames.
  int room_axis = -1;              // For state that is appended to in place.
};

// The code that runs, of all that a model has for different CPUs.
struct CpuVariant {
  std::string name;  // Empty if the model names no CPU.
  int module = 0;    // Which of the library's modules has its calls. Variants may share one.
};

// What a model says about itself in its symbol `cd_model_description`.
struct Description {
  std::string json;
  std::string name;
  std::string backend;
  std::string notice;
  int threads;
  bool random;  // Whether `main` takes a RandomState after the inputs.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<TensorSpec> state;              // Each with its least sizes.
  std::map<std::string, std::string> engine;  // Empty unless a vendor's runtime runs the model.
  std::vector<std::string> labels;
  std::vector<Description> splits;  // One for each size, if the model has parts or is compiled so.
  std::vector<Description> parts;   // A split's, in the order in which they run.
  std::string symbol_prefix;        // Of a part's module, in the model's library.
  std::string function;             // What runs it, in that module.
  CpuVariant cpu_variant;
};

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

// Throws a Failure if this CPU cannot run the model.
Description ReadDescription(const Library& library);

// Returns a model that TVM's virtual machine runs, or an engine if its description asks for one.
std::unique_ptr<Model> OpenModel(const std::string& path);

// An exception's message, without the traceback that TVM puts before its own.
std::string MessageOf(const std::exception& error);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_MODEL_H_
