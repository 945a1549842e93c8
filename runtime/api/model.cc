#include "model.h"

#include <tvm/ffi/extra/module.h>
#include <tvm/runtime/memory/memory_manager.h>
#include <tvm/runtime/tensor.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "engine.h"
#include "failure.h"
#include "gpu.h"
#include "library.h"
#include "output_allocator.h"
#include "split_model.h"
#include "state.h"
#include "thread_pool.h"
#include "unpack.h"
#include "weights.h"
#include "workspace.h"

namespace crossdeploy {
namespace {

using tvm::runtime::Tensor;

constexpr char kForget[] = "forget_outputs";
constexpr DLDevice kCpu{kDLCPU, 0};

ffi::Function FunctionOf(const ffi::Module& module, const std::string& name) {
  if (auto function = module->GetFunction(name)) return *function;
  throw Failure(CD_ERROR_LOAD, "it has no function " + name);
}

// The virtual machine holds on to its latest result until it has another. This gives it a function
// that returns nothing, unless the compiler did.
void AddForgetFunction(ffi::Module module) {
  auto& executable = dynamic_cast<vm::VMExecutable&>(*module.operator->());
  if (!executable.func_map.emplace(kForget, executable.func_table.size()).second) return;
  vm::VMFuncInfo& function = executable.func_table.emplace_back();
  function.kind = vm::VMFuncInfo::FuncKind::kVMFunc;
  function.name = kForget;
  function.start_instr = static_cast<vm::Index>(executable.instr_offset.size());
  function.end_instr = function.start_instr + 1;
  function.register_file_size = 1;
  executable.instr_offset.push_back(static_cast<vm::Index>(executable.instr_data.size()));
  executable.instr_data.push_back(static_cast<vm::ExecWord>(vm::Opcode::Ret));
  executable.instr_data.push_back(0);  // The register, which is empty.
}

// Handles to one file share its code and weights. They must: the code holds a single pointer to its
// module, which a second load would overwrite and a close would then leave dangling.
std::shared_ptr<ffi::Module> LoadShared(const Library& library, const Description& description) {
  const std::string& prefix = description.symbol_prefix;
  static std::mutex mutex;
  static std::map<std::pair<void*, std::string>, std::weak_ptr<ffi::Module>> loaded;
  const std::lock_guard lock(mutex);
  std::erase_if(loaded, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ffi::Module> module = loaded[{library.get(), prefix}].lock();
  if (!module) {
    InstallWorkspaces();
    module = std::make_shared<ffi::Module>(Unpack(library, prefix, description.cpu_variant.module));
    AddForgetFunction(*module);
    loaded[{library.get(), prefix}] = module;
  }
  return module;
}

bool Matches(const Tensor& tensor, const TensorSpec& spec) {
  return tensor->dtype == ffi::StringToDLDataType(spec.dtype) &&
         std::equal(spec.shape.begin(), spec.shape.end(), tensor->shape,
                    tensor->shape + tensor->ndim,
                    [](int64_t stated, int64_t real) { return stated < 0 || stated == real; });
}

// A tensor in memory that it does not own.
Tensor Borrow(const ffi::Shape& shape, DLDataType type, void* data) {
  struct Borrowed {
    void AllocData(DLTensor* tensor) { tensor->data = data; }
    void FreeData(DLTensor*) {}
    void* data;
  };
  return Tensor::FromNDAlloc(Borrowed{data}, shape, type, kCpu);
}

// A GPU's parts share one virtual machine, and so one copy of the weights.
using SharedMachine = std::optional<ffi::Module>;

// The model's main function, in a virtual machine.
class Machine {
 public:
  Machine(const Library& library, const Description& description, DLDevice device,
          SharedMachine* shared)
      : description_(description),
        device_(device),
        executable_(LoadShared(library, description)),
        state_(description.state) {
    const ffi::Module machine = shared != nullptr && *shared ? **shared : NewMachine();
    if (shared != nullptr) *shared = machine;
    main_ = FunctionOf(machine, description.function);
    forget_ = FunctionOf(machine, kForget);
    if (device.device_type == kDLCPU)
      allocator_.Attach(*executable_, machine, state_.result_count());
    const size_t count = description.inputs.size();
    blocks_.resize(count);
    inputs_.resize(count);
    given_.resize(count);
    arguments_.resize(count);
    for (size_t index = 0; index < count; ++index) Shape(index, description.inputs[index].shape);
    if (description.random) random_ = Tensor::Empty({2}, {kDLUInt, 64, 1}, device);
  }

  void Shape(size_t index, std::span<const int64_t> sizes) {
    const TensorSpec& spec = description_.inputs[index];
    const ffi::Shape shape(sizes.begin(), sizes.end());
    const DLDataType type = ffi::StringToDLDataType(spec.dtype);
    const size_t size = ByteCount(sizes, spec.element_size);
    if (device_.device_type == kDLCPU) {
      blocks_[index].Reserve(size);
      inputs_[index] = Borrow(shape, type, blocks_[index].data());
    } else {
      inputs_[index] = Tensor::Empty(shape, type, device_);
    }
    arguments_[index] = given_[index] = inputs_[index];
  }

  // For the CPU.
  Tensor Copy(const Tensor& tensor) {
    Tensor copy = allocator_.NewTensor(tensor.Shape(), tensor->dtype);
    copy.CopyFrom(tensor);
    return copy;
  }

  std::vector<Tensor>& inputs() { return inputs_; }
  State& state() { return state_; }

  // For the CPU: makes the next run use the caller's memory.
  void Bind(const Bindings& bound) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      void* data = bound.inputs[index].data;
      if (data == nullptr) {
        given_[index] = inputs_[index];
      } else if (data != given_[index]->data) {
        given_[index] = Borrow(inputs_[index].Shape(), inputs_[index]->dtype, data);
      }
      arguments_[index] = given_[index];
    }
    allocator_.StartRun(bound.outputs);
  }

  std::vector<Tensor> Run(const RandomState& random) {
    if (!std::exchange(has_run_, true) && device_.device_type == kDLCPU)
      PageInWeights(*executable_);
    arguments_.resize(inputs_.size());
    state_.AddArguments(arguments_);
    if (random_.defined()) {
      random_.CopyFromBytes(&random, sizeof random);
      arguments_.emplace_back(random_);
    }
    ffi::Any result;
    try {
      main_.CallPacked(arguments_.data(), static_cast<int>(arguments_.size()), &result);
    } catch (...) {
      // Bad data may have asked for far more memory than good data will.
      forget_();
      allocator_.Clear();
      DropWorkspaces();
      throw;
    }
    // Or else the next run would get other buffers, and Vulkan would record it afresh.
    forget_();

    using Tuple = ffi::Array<ffi::Any>;
    const Tuple values = result.as<Tensor>() ? Tuple{result} : result.cast<Tuple>();
    const std::vector<TensorSpec>& specs = description_.outputs;
    const size_t hidden = state_.result_count();
    if (values.size() != hidden + specs.size()) {
      throw Failure(CD_ERROR_RUN, "it gave " + std::to_string(values.size()) +
                                      " outputs, and describes " + std::to_string(specs.size()));
    }
    std::vector<Tensor> outputs;
    for (const TensorSpec& spec : specs) {
      outputs.push_back(values[hidden + outputs.size()].cast<Tensor>());
      if (!Matches(outputs.back(), spec)) {
        throw Failure(CD_ERROR_RUN,
                      "output " + spec.name + " is not of the type and shape described");
      }
    }
    state_.Take(values);
    return outputs;
  }

 private:
  ffi::Module NewMachine() const {
    using tvm::runtime::memory::kNaive;
    using tvm::runtime::memory::kPooled;
    const auto machine = FunctionOf(*executable_, "vm_load_executable")().cast<ffi::Module>();
    // A GPU's library has its own pool. The second device is for shapes.
    const int allocator = device_.device_type == kDLCPU ? kPooled : kNaive;
    FunctionOf(machine, "vm_initialization")(int{device_.device_type}, 0, allocator, int{kDLCPU}, 0,
                                             int{kPooled});
    return machine;
  }

  const Description& description_;
  const DLDevice device_;
  const std::shared_ptr<ffi::Module> executable_;
  OutputAllocator allocator_;  // Before the functions, so that it outlives the machine.
  State state_;
  ffi::Function main_;
  ffi::Function forget_;
  std::vector<Block> blocks_;  // The inputs' memory, on the CPU.
  std::vector<Tensor> inputs_;
  Tensor random_;
  std::vector<Tensor> given_;  // Each is the input's own tensor, or the caller's memory.
  std::vector<ffi::AnyView> arguments_;
  bool has_run_ = false;
};

// Gives the pools' idle buffers back. The pools are the process's, and would keep them for ever.
struct PoolUse {
  ~PoolUse() {
    tvm::runtime::memory::MemoryManager::Clear();
    if (gpu != nullptr) gpu->trim();
  }

  const cd_gpu_table* gpu;
};

class MachineModel : public Model {
 public:
  const Description& description() const override { return description_; }

  void SetInputShape(size_t index, std::span<const int64_t> shape) override {
    machine_.Shape(index, shape);
  }

  const int64_t* OutputShape(size_t index) const override { return outputs_[index]->shape; }

  const void* OutputMemory(size_t index) const override {
    return static_cast<const char*>(outputs_[index]->data) + outputs_[index]->byte_offset;
  }

  void GetOutput(size_t index, void* data, size_t size) const override {
    if (size != 0) outputs_[index].CopyToBytes(data, size);
  }

 protected:
  MachineModel(const Library& library, Description description, Gpu* gpu, SharedMachine* shared)
      : pool_{gpu != nullptr ? &gpu->table() : nullptr},
        description_(std::move(description)),
        machine_(library, description_,
                 gpu != nullptr ? DLDevice{DLDeviceType(gpu->device_type()), 0} : kCpu, shared) {}

  const PoolUse pool_;  // First, so that it goes last.
  const Description description_;
  Machine machine_;
  std::vector<Tensor> outputs_;  // In the CPU's memory.
};

class CpuModel final : public MachineModel {
 public:
  CpuModel(const Library& library, Description description)
      : MachineModel(library, std::move(description), nullptr, nullptr) {}

  void SetInput(size_t index, const void* data, size_t size) override {
    if (size != 0) machine_.inputs()[index].CopyFromBytes(data, size);
  }

  void* InputMemory(size_t index) override { return machine_.inputs()[index]->data; }

  void Run(const Bindings& bound) override {
    outputs_.clear();  // First, so that this run can reuse their memory.
    machine_.Bind(bound);
    outputs_ = machine_.Run(bound.random);
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (OutputMemory(index) != bound.outputs[index].data) Own(outputs_[index], bound);
    }
    for (State::Slot& slot : machine_.state().slots()) {
      if (slot.next.defined()) Own(slot.next, bound);
    }
  }

  std::span<const ShapedInput> WithState(std::span<const ShapedInput> inputs) override {
    return machine_.state().Beside(inputs);
  }

  void KeepState() noexcept override { machine_.state().Keep(); }
  void ResetState() override { machine_.state().Reset(); }

 private:
  // A model may hand back a view of an input or of another output, which the caller could change.
  void Own(Tensor& result, const Bindings& bound) {
    const void* data = static_cast<const char*>(result->data) + result->byte_offset;
    const size_t size = ffi::GetDataSize(*result.operator->());
    const auto holds = [&](const Binding& binding) { return binding.Overlaps(data, size); };
    const auto is_base = [&](const Tensor& input) { return input->data == result->data; };
    if (std::any_of(bound.inputs.begin(), bound.inputs.end(), holds) ||
        std::any_of(bound.outputs.begin(), bound.outputs.end(), holds) ||
        std::any_of(machine_.inputs().begin(), machine_.inputs().end(), is_base)) {
      result = machine_.Copy(result);
    }
  }
};

// Nothing waits for the GPU until a run's end, so that inputs, kernels and outputs go in one batch.
class GpuModel final : public MachineModel {
 public:
  GpuModel(const Library& library, Description description, Gpu& gpu, SharedMachine* shared)
      : MachineModel(library, std::move(description), &gpu, shared),
        gpu_(gpu),
        table_(gpu.table()) {
    gpu_.Check(table_.finish());  // The weights.
  }

  void SetInput(size_t index, const void* data, size_t size) override {
    const std::lock_guard lock(gpu_.running);
    if (size != 0) gpu_.Check(table_.upload(machine_.inputs()[index]->data, 0, data, size));
  }

  void Run(const Bindings& bound) override {
    CopyBoundInputs(bound);
    const std::lock_guard lock(gpu_.running);
    outputs_.clear();
    const std::vector<Tensor> results = machine_.Run(bound.random);
    for (const Tensor& result : results) {
      const bool here = result->device.device_type == kDLCPU;
      outputs_.push_back(here ? result : Tensor::Empty(result.Shape(), result->dtype, kCpu));
    }
    for (size_t index = 0; index < results.size(); ++index) {
      const DLTensor& result = *results[index].operator->();
      const size_t size = ffi::GetDataSize(result);
      if (result.device.device_type == kDLCPU || size == 0) continue;
      gpu_.Check(table_.download(result.data, result.byte_offset, outputs_[index]->data, size));
    }
    gpu_.Check(table_.finish());
  }

  const cd_gpu_info* DescribeGpu() override {
    table_.describe(&info_);
    return &info_;
  }

 private:
  Gpu& gpu_;
  const cd_gpu_table& table_;
  cd_gpu_info info_{};
};

std::unique_ptr<Model> OpenWhole(const Library& library, Description description,
                                 SharedMachine* shared) {
  if (!description.engine.empty()) return OpenWithEngine(library, std::move(description));
  if (Gpu* gpu = Gpu::Named(description.backend)) {
    return std::make_unique<GpuModel>(library, std::move(description), *gpu, shared);
  }
  return std::make_unique<CpuModel>(library, std::move(description));
}

// What the parts of one open model have in common.
struct PartsInCommon {
  PoolUse pool;  // First, so that it goes last.
  SharedMachine machine;
};

}  // namespace

std::unique_ptr<Model> OpenModel(const std::string& path) {
  const Library library = OpenLibrary(path);
  Description description = ReadDescription(library);
  if (description.backend != "cpu") {
    static const int first_use = ForkCount();
    if (first_use != ForkCount()) {
      throw Failure(
          CD_ERROR_STATE,
          "this process was forked after its parent opened an accelerator, and drivers do "
          "not survive that; fork before opening any model, or start a new program");
    }
  }
  if (description.splits.empty()) return OpenWhole(library, std::move(description), nullptr);
  const auto common = std::make_shared<PartsInCommon>();
  if (Gpu* gpu = Gpu::Named(description.backend)) common->pool.gpu = &gpu->table();
  return OpenSplit(std::move(description), [library, common](const Description& part) {
    return OpenWhole(library, part, &common->machine);
  });
}

std::string MessageOf(const std::exception& error) {
  const auto* from_tvm = dynamic_cast<const ffi::Error*>(&error);
  return from_tvm != nullptr ? from_tvm->message() : error.what();
}

}  // namespace crossdeploy
