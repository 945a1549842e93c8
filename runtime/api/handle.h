// What a cd_model holds: a model, and the state of its inputs and outputs. It checks indices, sizes
// and the order of calls for every back end. Failures are exceptions.
#ifndef CROSSDEPLOY_API_HANDLE_H_
#define CROSSDEPLOY_API_HANDLE_H_

#include "model.h"

namespace crossdeploy {

// An input or an output: the cd_tensor_info that callers see, and what it points to.
struct Port {
  explicit Port(const TensorSpec& spec);
  Port(Port&&) = default;  // Moving a vector keeps its data in place.

  void Measure();

  std::vector<int64_t> shape;
  cd_tensor_info info;
  std::vector<cd_axis_info> axes;
  bool filled = false;
  std::unique_ptr<Preprocessor> preprocessor;  // Made for the first frame.
};

void CheckIndex(size_t index, size_t count);
const Port& PortAt(const std::vector<Port>& ports, size_t index);
void FindPort(const std::vector<Port>& ports, const char* name, size_t* index);

class Handle {
 public:
  explicit Handle(const std::string& path);

  const Description& description() const { return model_->description(); }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  int threads() const;

  // Whether it runs on an accelerator, and was opened by the process that this one was forked from.
  bool LostItsDriver() const;
  const cd_gpu_info* DescribeGpu();

  void SetThreads(int count);
  void SetSeed(uint64_t seed) { random_ = {seed, 0}; }
  void SetInputShape(size_t index, const int64_t* shape, size_t rank);
  void SetInput(size_t index, const void* data, size_t size);
  cd_image_mapping SetImage(size_t index, const cd_image& image);
  void BindInput(size_t index, const void* data, size_t size);
  void BindOutput(size_t index, void* data, size_t capacity);
  void Run(bool keeps_state);
  void Reset() { model_->ResetState(); }
  bool IsInPlace(size_t index) const;
  void GetOutput(size_t index, void* data, size_t capacity) const;

 private:
  void CheckDriver() const;
  void CheckReadyToRun() const;
  void MarkSet(size_t index);

  const std::unique_ptr<Model> model_;
  const int opened_after_;  // This many forks.
  std::optional<int> used_workers_after_;
  int threads_ = 0;  // 0 follows the cores that may be used.
  RandomState random_{};
  std::vector<Port> inputs_;
  std::vector<ShapedInput> shaped_inputs_;  // Views of the inputs.
  std::vector<Port> outputs_;
  std::vector<Binding> bound_inputs_;
  std::vector<Binding> bound_outputs_;
  std::vector<char> staging_;  // A frame's values on their way to a GPU.
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_HANDLE_H_
