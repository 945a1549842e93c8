// Lets a client run a model as the C API does. TVM's virtual machine alone cannot run a split one,
// nor keep state.
#include <tvm/ffi/function.h>
#include <tvm/runtime/tensor.h>

#include <chrono>

#include "../api/handle.h"
#include "../api/thread_pool.h"

namespace crossdeploy {
namespace {

// The calls are ("set_input", index, tensor); ("run", seed) and ("peek", seed), which give the
// milliseconds that they took; ("reset"); ("output_count"); and ("get_output", index).
tvm::ffi::Any CallHandle(Handle& handle, tvm::ffi::PackedArgs arguments) {
  const auto verb = arguments[0].cast<std::string>();
  if (verb == "output_count") return handle.outputs().size();
  if (verb == "reset") {
    handle.Reset();
    return nullptr;
  }
  if (verb == "set_input" && arguments.size() == 3) {
    const auto index = arguments[1].cast<size_t>();
    const DLTensor& tensor = *arguments[2].cast<DLTensor*>();
    handle.SetInputShape(index, tensor.shape, static_cast<size_t>(tensor.ndim));
    handle.SetInput(index, tensor.data, tvm::ffi::GetDataSize(tensor));
    return nullptr;
  }
  if ((verb == "run" || verb == "peek") && arguments.size() == 2) {
    using Clock = std::chrono::steady_clock;
    handle.SetSeed(static_cast<uint64_t>(arguments[1].cast<int64_t>()));
    handle.SetThreads(CurrentThreadCount());
    const Clock::time_point start = Clock::now();
    handle.Run(verb == "run");
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  if (verb == "get_output" && arguments.size() == 2) {
    const auto index = arguments[1].cast<size_t>();
    const Port& port = PortAt(handle.outputs(), index);
    const tvm::ffi::Shape shape(port.shape.begin(), port.shape.end());
    const auto tensor = tvm::runtime::Tensor::Empty(
        shape, tvm::ffi::StringToDLDataType(port.info.dtype), DLDevice{kDLCPU, 0});
    handle.GetOutput(index, tensor->data, port.info.size);
    return tensor;
  }
  throw std::runtime_error("a model takes no such call: " + verb);
}

tvm::ffi::Function OpenUploaded(const std::string& name) {
  const auto path_of = tvm::ffi::Function::GetGlobalRequired("tvm.rpc.server.workpath");
  const auto handle = std::make_shared<Handle>(path_of(name).cast<std::string>());
  return tvm::ffi::Function::FromPacked([handle](tvm::ffi::PackedArgs arguments, auto* result) {
    if (arguments.size() == 0) throw std::runtime_error("say what the model is to do");
    *result = CallHandle(*handle, arguments);
  });
}

TVM_FFI_STATIC_INIT_BLOCK() {
  tvm::ffi::Function::SetGlobal("crossdeploy.open_model",
                                tvm::ffi::Function::FromTyped(OpenUploaded));
}

}  // namespace
}  // namespace crossdeploy
