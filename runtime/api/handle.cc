#include "handle.h"

#include <algorithm>
#include <cstring>

#include "failure.h"
#include "thread_pool.h"

namespace crossdeploy {
namespace {

void CheckBuffer(const Port& port, const void* data, size_t size, bool fits) {
  if (!fits) {
    throw Failure(CD_ERROR_ARGUMENT, std::string(port.info.name) + " has " +
                                         std::to_string(port.info.size) +
                                         " bytes, and the buffer has " + std::to_string(size));
  }
  if (data == nullptr && port.info.size != 0) {
    throw Failure(CD_ERROR_ARGUMENT, "the buffer is NULL");
  }
}

void CheckAlignment(const Port& port, const void* data) {
  if (reinterpret_cast<uintptr_t>(data) % CD_ALIGNMENT == 0) return;
  throw Failure(CD_ERROR_ARGUMENT, std::string("the address of the buffer for ") + port.info.name +
                                       " is not a multiple of " + std::to_string(CD_ALIGNMENT) +
                                       "; get one from posix_memalign, or copy instead of binding");
}

}  // namespace

Port::Port(const TensorSpec& spec)
    : shape(spec.shape), info{spec.name.c_str(), spec.dtype.c_str(), spec.element_size,
                              shape.size(),      shape.data(),       0} {
  Measure();
  for (const Axis& axis : spec.axes) {
    axes.push_back({axis.name.c_str(), axis.min, axis.max, axis.step, axis.typical,
                    axis.values.size(), axis.values.data()});
  }
}

void Port::Measure() {
  info.size = info.element_size;
  for (int64_t length : shape) info.size *= static_cast<size_t>(std::max<int64_t>(length, 0));
}

void CheckIndex(size_t index, size_t count) {
  if (index < count) return;
  throw Failure(CD_ERROR_ARGUMENT,
                "there is no index " + std::to_string(index) + "; it has " + std::to_string(count));
}

const Port& PortAt(const std::vector<Port>& ports, size_t index) {
  CheckIndex(index, ports.size());
  return ports[index];
}

void FindPort(const std::vector<Port>& ports, const char* name, size_t* index) {
  if (name == nullptr) throw Failure(CD_ERROR_ARGUMENT, "the name is NULL");
  if (index == nullptr) throw Failure(CD_ERROR_ARGUMENT, "the place for the index is NULL");
  for (size_t i = 0; i < ports.size(); ++i) {
    if (std::strcmp(ports[i].info.name, name) != 0) continue;
    *index = i;
    return;
  }
  std::string names;
  for (const Port& port : ports) names.append(names.empty() ? "" : ", ").append(port.info.name);
  throw Failure(CD_ERROR_ARGUMENT, std::string("none is called '") + name + "'; it has: " + names);
}

Handle::Handle(const std::string& path) : model_(OpenModel(path)), opened_after_(ForkCount()) {
  for (const TensorSpec& spec : description().inputs) {
    shaped_inputs_.push_back({spec.name, spec.axes, inputs_.emplace_back(spec).shape});
  }
  for (const TensorSpec& spec : description().outputs) outputs_.emplace_back(spec);
  bound_inputs_.resize(inputs_.size());
  bound_outputs_.resize(outputs_.size());
  SetThreads(0);
}

bool Handle::LostItsDriver() const {
  return opened_after_ != ForkCount() && description().backend != "cpu";
}

void Handle::CheckDriver() const {
  if (!LostItsDriver()) return;
  throw Failure(CD_ERROR_STATE,
                "this process was forked after the model was opened, and an accelerator's driver "
                "does not survive that; fork before opening any model");
}

const cd_gpu_info* Handle::DescribeGpu() {
  return LostItsDriver() ? nullptr : model_->DescribeGpu();
}

void Handle::SetThreads(int count) {
  if (count < 0 || count > kMaxThreads) {
    throw Failure(CD_ERROR_ARGUMENT, "the count must be from 0 to " + std::to_string(kMaxThreads));
  }
  if (count == 0) count = description().threads;
  threads_ = count;
}

void Handle::MarkSet(size_t index) {
  bound_inputs_[index] = {};
  inputs_[index].filled = true;
}

void Handle::SetInputShape(size_t index, const int64_t* sizes, size_t rank) {
  CheckIndex(index, inputs_.size());
  const TensorSpec& spec = description().inputs[index];
  if (rank != spec.axes.size()) {
    throw Failure(CD_ERROR_ARGUMENT, "input " + spec.name + " has rank " +
                                         std::to_string(spec.axes.size()) + ", not " +
                                         std::to_string(rank));
  }
  if (sizes == nullptr && rank != 0) throw Failure(CD_ERROR_ARGUMENT, "the shape is NULL");
  const std::span shape(sizes, rank);
  Port& input = inputs_[index];
  if (std::equal(shape.begin(), shape.end(), input.shape.begin())) return;
  CheckShape({spec.name, spec.axes, shape});
  CheckDriver();
  model_->SetInputShape(index, shape);
  std::copy(shape.begin(), shape.end(), input.shape.begin());
  input.Measure();
  input.filled = false;
  input.preprocessor.reset();
  bound_inputs_[index] = {};
}

void Handle::SetInput(size_t index, const void* data, size_t size) {
  const Port& input = PortAt(inputs_, index);
  CheckBuffer(input, data, size, size == input.info.size);
  CheckDriver();
  model_->SetInput(index, data, size);
  MarkSet(index);
}

cd_image_mapping Handle::SetImage(size_t index, const cd_image& image) {
  CheckIndex(index, inputs_.size());
  CheckDriver();
  Port& input = inputs_[index];
  if (!input.preprocessor) {
    const TensorSpec& spec = description().inputs[index];
    if (!spec.image) {
      throw Failure(CD_ERROR_ARGUMENT, "input " + spec.name +
                                           " does not take images; describe its " +
                                           "preprocessing under 'inputs." + spec.name +
                                           ".image' in the model file, and build again");
    }
    if (input.info.size == 0) {
      throw Failure(CD_ERROR_ARGUMENT, "input " + spec.name + " has a size of 0 on one axis");
    }
    input.preprocessor = MakePreprocessor(*spec.image, input.info);
  }
  void* const own = model_->InputMemory(index);
  if (own == nullptr) staging_.resize(std::max(staging_.size(), input.info.size));
  const cd_image_mapping mapping =
      input.preprocessor->Apply(image, own != nullptr ? own : staging_.data());
  if (own == nullptr) model_->SetInput(index, staging_.data(), input.info.size);
  MarkSet(index);
  return mapping;
}

void Handle::BindInput(size_t index, const void* data, size_t size) {
  const Port& input = PortAt(inputs_, index);
  if (data != nullptr) CheckBuffer(input, data, size, size == input.info.size);
  CheckAlignment(input, data);
  bound_inputs_[index] = {const_cast<void*>(data), data != nullptr ? size : 0};
  inputs_[index].filled = data != nullptr;
}

void Handle::BindOutput(size_t index, void* data, size_t capacity) {
  const Port& output = PortAt(outputs_, index);
  const std::vector<int64_t>& stated = description().outputs[index].shape;
  const bool fixed =
      std::none_of(stated.begin(), stated.end(), [](int64_t length) { return length < 0; });
  if (data != nullptr && fixed) CheckBuffer(output, data, capacity, capacity >= output.info.size);
  CheckAlignment(output, data);
  // The caller may now free the buffer that holds the latest result.
  if (bound_outputs_[index].data != nullptr) outputs_[index].filled = false;
  bound_outputs_[index] = {data, data != nullptr ? capacity : 0};
}

void Handle::CheckReadyToRun() const {
  CheckDriver();
  if (used_workers_after_.value_or(ForkCount()) != ForkCount() && threads() > 1) {
    throw Failure(CD_ERROR_STATE,
                  "this process was forked after the model had run, and its threads are in the "
                  "parent; open the model again here");
  }
  CheckAgreement(model_->WithState(shaped_inputs_));
  for (const Port& input : inputs_) {
    if (input.filled) continue;
    throw Failure(CD_ERROR_STATE, std::string("input ") + input.info.name + " is not set");
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Binding& output = bound_outputs_[index];
    const auto check = [&](const Binding& other, const char* kind, const Port& port) {
      if (!output.Overlaps(other.data, other.size)) return;
      throw Failure(CD_ERROR_ARGUMENT, std::string("the buffer of output ") +
                                           outputs_[index].info.name + " overlaps that of " + kind +
                                           port.info.name);
    };
    if (output.data == nullptr) continue;
    for (size_t i = 0; i < inputs_.size(); ++i) check(bound_inputs_[i], "input ", inputs_[i]);
    for (size_t i = 0; i < index; ++i) check(bound_outputs_[i], "output ", outputs_[i]);
  }
}

int Handle::threads() const { return threads_ != 0 ? threads_ : DefaultThreadCount(); }

void Handle::Run(bool keeps_state) {
  CheckReadyToRun();
  for (Port& output : outputs_) output.filled = false;
  const int count = threads();
  const ThreadScope scope(count);
  model_->Run({bound_inputs_, bound_outputs_, random_});
  if (count > 1 && HasWorkers()) used_workers_after_ = ForkCount();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Port& output = outputs_[index];
    std::copy_n(model_->OutputShape(index), output.shape.size(), output.shape.begin());
    output.Measure();
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Port& output = outputs_[index];
    const Binding& bound = bound_outputs_[index];
    if (bound.data == nullptr || bound.data == model_->OutputMemory(index)) continue;
    CheckBuffer(output, bound.data, bound.size, bound.size >= output.info.size);
    model_->GetOutput(index, bound.data, output.info.size);
  }
  for (Port& output : outputs_) output.filled = true;
  if (!keeps_state) return;
  model_->KeepState();
  ++random_.run;
}

bool Handle::IsInPlace(size_t index) const {
  const void* bound = bound_outputs_[index].data;
  return outputs_[index].filled && bound != nullptr && bound == model_->OutputMemory(index);
}

void Handle::GetOutput(size_t index, void* data, size_t capacity) const {
  const Port& output = PortAt(outputs_, index);
  if (!output.filled) throw Failure(CD_ERROR_STATE, "it needs a successful cd_model_run first");
  CheckBuffer(output, data, capacity, capacity >= output.info.size);
  if (data != model_->OutputMemory(index)) model_->GetOutput(index, data, output.info.size);
}

}  // namespace crossdeploy
