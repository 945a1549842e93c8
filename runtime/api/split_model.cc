#include "split_model.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "block_pool.h"
#include "failure.h"

namespace crossdeploy {
namespace {

// An output that `scons profile` adds: the microseconds that each part took.
constexpr char kPartTimes[] = "crossdeploy.part_times";

// One of a part's outputs. With no part, it is one of the model's inputs, or as a result
// kPartTimes.
struct TensorSource {
  Model* part;
  size_t index;
};

struct RunningPart {
  std::unique_ptr<Model> model;
  std::vector<TensorSource> sources;
  std::vector<Block> copies;  // Of the inputs that cannot be read where they are.
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;  // None is bound.
};

// The parts for one size.
struct Chain {
  // The last to make a tensor counts, since a part may hand on one of the model's inputs.
  TensorSource Find(const std::string& name, const std::vector<TensorSpec>& inputs) const {
    for (size_t at = parts.size() + 1; at-- != 0;) {
      Model* part = at != 0 ? parts[at - 1].model.get() : nullptr;
      const std::vector<TensorSpec>& specs = part != nullptr ? part->description().outputs : inputs;
      for (size_t index = 0; index < specs.size(); ++index) {
        if (specs[index].name == name) return {part, index};
      }
    }
    throw Failure(CD_ERROR_LOAD, "none of its parts makes " + name);
  }

  std::vector<RunningPart> parts;
  std::vector<TensorSource> results;
  std::vector<double> microseconds;
};

class SplitModel final : public Model {
 public:
  SplitModel(Description description, PartOpener open)
      : description_(std::move(description)),
        open_(std::move(open)),
        chains_(description_.splits.size()),
        shapes_(description_.inputs.size()),
        inputs_(description_.inputs.size()) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      SetInputShape(index, description_.inputs[index].shape);
    }
    latest_ = &ChainForShapes();
  }

  const Description& description() const override { return description_; }

  void SetInputShape(size_t index, std::span<const int64_t> shape) override {
    inputs_[index].Reserve(ByteCount(shape, description_.inputs[index].element_size));
    shapes_[index].assign(shape.begin(), shape.end());
  }

  void SetInput(size_t index, const void* data, size_t size) override {
    if (size != 0) std::memcpy(inputs_[index].data(), data, size);
  }

  void* InputMemory(size_t index) override { return inputs_[index].data(); }

  void Run(const Bindings& bound) override {
    latest_ = &ChainForShapes();
    latest_->microseconds.clear();
    for (RunningPart& part : latest_->parts) {
      const auto start = std::chrono::steady_clock::now();
      for (size_t index = 0; index < part.inputs.size(); ++index) {
        const TensorSpec& spec = part.model->description().inputs[index];
        const size_t size = ByteCount(spec.shape, spec.element_size);
        part.inputs[index] = {Reach(part.sources[index], size, bound, part.copies[index]), size};
      }
      Bindings own = bound;
      own.inputs = part.inputs;
      own.outputs = part.outputs;
      part.model->Run(own);
      const auto taken = std::chrono::steady_clock::now() - start;
      latest_->microseconds.push_back(std::chrono::duration<double, std::micro>(taken).count());
    }
  }

  const int64_t* OutputShape(size_t index) const override {
    const TensorSource& source = latest_->results[index];
    if (source.part == nullptr) return description_.outputs[index].shape.data();
    return source.part->OutputShape(source.index);
  }

  void GetOutput(size_t index, void* data, size_t size) const override {
    const TensorSource& source = latest_->results[index];
    if (source.part != nullptr) return source.part->GetOutput(source.index, data, size);
    std::memcpy(data, latest_->microseconds.data(), size);
  }

  const cd_gpu_info* DescribeGpu() override {
    for (RunningPart& part : latest_->parts) {
      if (const cd_gpu_info* info = part.model->DescribeGpu()) return info;
    }
    return nullptr;
  }

 private:
  // A size's parts are opened when it is first run, since each may take an NPU's memory.
  Chain& ChainForShapes() {
    for (size_t at = 0; at < chains_.size(); ++at) {
      const Description& split = description_.splits[at];
      const auto same = [](const TensorSpec& spec, const auto& shape) {
        return spec.shape == shape;
      };
      if (!std::equal(split.inputs.begin(), split.inputs.end(), shapes_.begin(), same)) continue;
      if (chains_[at].parts.empty()) chains_[at] = OpenChain(split);
      return chains_[at];
    }
    throw Failure(CD_ERROR_ARGUMENT, "it was not compiled for these sizes together");
  }

  Chain OpenChain(const Description& split) const {
    Chain chain;
    for (const Description& described : split.parts) {
      RunningPart part;
      for (const TensorSpec& input : described.inputs) {
        part.sources.push_back(chain.Find(input.name, description_.inputs));
      }
      part.copies.resize(described.inputs.size());
      part.inputs.resize(described.inputs.size());
      part.outputs.resize(described.outputs.size());
      part.model = open_(described);
      chain.parts.push_back(std::move(part));
    }
    for (const TensorSpec& output : description_.outputs) {
      chain.results.push_back(output.name == kPartTimes ? TensorSource{}
                                                        : chain.Find(output.name, {}));
    }
    return chain;
  }

  // Returns the tensor's data, aligned as kernels need it.
  void* Reach(const TensorSource& source, size_t size, const Bindings& bound, Block& copy) const {
    if (source.part == nullptr) {
      void* callers = bound.inputs[source.index].data;
      return callers != nullptr ? callers : inputs_[source.index].data();
    }
    const void* data = source.part->OutputMemory(source.index);
    if (data != nullptr && reinterpret_cast<uintptr_t>(data) % CD_ALIGNMENT == 0) {
      return const_cast<void*>(data);
    }
    copy.Reserve(size);
    source.part->GetOutput(source.index, copy.data(), size);
    return copy.data();
  }

  const Description description_;
  const PartOpener open_;
  std::vector<Chain> chains_;  // One for each split; empty until it is needed.
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<Block> inputs_;
  Chain* latest_ = nullptr;
};

}  // namespace

std::unique_ptr<Model> OpenSplit(Description description, PartOpener open) {
  return std::make_unique<SplitModel>(std::move(description), std::move(open));
}

}  // namespace crossdeploy
