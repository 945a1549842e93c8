// What a compiled model says about itself, and which of its code suits this CPU.
#ifndef CROSSDEPLOY_API_DESCRIPTION_H_
#define CROSSDEPLOY_API_DESCRIPTION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "axes.h"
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

// Throws a Failure if this CPU cannot run the model.
Description ReadDescription(const Library& library);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_DESCRIPTION_H_
