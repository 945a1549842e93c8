// Makes a model write its outputs to the caller's memory. The virtual machine asks an allocator for
// each output's storage, and the bytecode tells which request is for which output.
#ifndef CROSSDEPLOY_API_OUTPUT_ALLOCATOR_H_
#define CROSSDEPLOY_API_OUTPUT_ALLOCATOR_H_

#include <tvm/runtime/vm/vm.h>

#include <algorithm>
#include <map>

#include "block_pool.h"
#include "model.h"

namespace crossdeploy {

namespace memory = tvm::runtime::memory;
namespace vm = tvm::runtime::vm;

inline constexpr int kUnknownRequest = -1;

// For each output, the number of the request for its storage, counting from a run's start. Nothing
// is known past a branch or a call of other bytecode, which may make any number of requests.
inline std::vector<int> FindOutputRequests(const vm::VMExecutable& executable) {
  using ArgKind = vm::Instruction::ArgKind;
  const vm::VMFuncInfo& main = executable.func_table[executable.func_map.at("main")];
  std::map<vm::RegName, std::vector<int>> registers;  // One number for a tensor, more for a tuple.
  const auto requests_of = [&](vm::Instruction::Arg argument) {
    const bool known =
        argument.kind() == ArgKind::kRegister && registers.count(argument.value()) != 0;
    return known ? registers[argument.value()] : std::vector{kUnknownRequest};
  };
  int count = 0;
  bool counting = true;
  for (vm::Index at = main.start_instr; at < main.end_instr; ++at) {
    const vm::Instruction instruction = executable.GetInstruction(at);
    if (instruction.op == vm::Opcode::Ret) return registers[instruction.result];
    if (instruction.op != vm::Opcode::Call) {
      counting = false;
      continue;
    }
    const vm::VMFuncInfo& callee = executable.func_table[instruction.func_idx];
    const std::string& name = callee.name;
    if (callee.kind != vm::VMFuncInfo::FuncKind::kPackedFunc ||
        name == "vm.builtin.invoke_closure") {
      counting = false;
    }
    if (name == "vm.builtin.alloc_storage" && counting) {
      registers[instruction.dst] = {count++};
    } else if (name == "vm.builtin.alloc_tensor" || name == "vm.builtin.reshape" ||
               name == "vm.builtin.copy") {
      registers[instruction.dst] = requests_of(instruction.args[0]);
    } else if (name == "vm.builtin.make_tuple") {
      std::vector<int> items;
      for (vm::Index i = 0; i < instruction.num_args; ++i) {
        const std::vector<int> item = requests_of(instruction.args[i]);
        items.push_back(item.size() == 1 ? item[0] : kUnknownRequest);
      }
      registers[instruction.dst] = items;
    } else {
      registers.erase(instruction.dst);
    }
  }
  return {};
}

// Hands out bound buffers, and takes all other storage from a pool of the handle's own.
class OutputAllocator final : public memory::Allocator {
 public:
  OutputAllocator() : Allocator(memory::kPooled) {}

  // It must outlive the machine. The first `hidden` of main's results are not outputs.
  void Attach(const tvm::ffi::Module& executable, tvm::ffi::Module machine, size_t hidden) {
    requests_ = FindOutputRequests(dynamic_cast<const vm::VMExecutable&>(*executable.operator->()));
    requests_.erase(requests_.begin(), requests_.begin() + std::min(hidden, requests_.size()));
    auto& allocators = dynamic_cast<vm::VirtualMachine&>(*machine.operator->()).allocators;
    shared_ = allocators.front();
    std::fill(allocators.begin(), allocators.end(), this);
  }

  void StartRun(std::span<const Binding> outputs) {
    outputs_ = outputs;
    count_ = 0;
    pool_.StartRun();
  }

  // A tensor in the pool's memory.
  tvm::runtime::Tensor NewTensor(const tvm::ffi::Shape& shape, DLDataType type) {
    const size_t size = SizeOf(shape, type);
    const memory::Storage storage({pool_.Take(size), size, {kDLCPU, 0}, memory::kPooled}, this);
    return storage->AllocTensor(0, shape, type);
  }

  // This form is for the machine's table of sizes, which TVM gives back to its own allocator.
  memory::Buffer Alloc(DLDevice device, size_t size, size_t alignment, DLDataType type) override {
    return shared_->Alloc(device, size, alignment, type);
  }

  // Only vm.builtin.alloc_storage calls this form.
  memory::Buffer Alloc(DLDevice device, tvm::ffi::Shape shape, DLDataType type,
                       const std::string&) override {
    const int request = count_++;
    const size_t size = SizeOf(shape, type);
    for (size_t index = 0; index < std::min(requests_.size(), outputs_.size()); ++index) {
      const Binding& output = outputs_[index];
      if (requests_[index] == request && output.data != nullptr && size <= output.size) {
        return {output.data, output.size, device, kCallers};
      }
    }
    return {pool_.Take(size), size, device, memory::kPooled};
  }

  void Free(const memory::Buffer& buffer) override {
    if (buffer.alloc_type != kCallers) pool_.Give(buffer.data);
  }

  void Clear() override { pool_.Trim(); }

  size_t UsedMemory() const override { return pool_.capacity(); }

 private:
  static constexpr auto kCallers = memory::kNaive;  // Marks a buffer that is not from the pool.

  static size_t SizeOf(const tvm::ffi::Shape& shape, DLDataType type) {
    return ByteCount({shape.data(), shape.size()}, (type.bits * type.lanes + 7) / 8);
  }

  Allocator* shared_ = nullptr;
  BlockPool pool_;
  std::vector<int> requests_;
  std::span<const Binding> outputs_;
  int count_ = 0;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_OUTPUT_ALLOCATOR_H_
