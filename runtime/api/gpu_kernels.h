// A GPU's program, as a TVM module.
#ifndef CROSSDEPLOY_API_GPU_KERNELS_H_
#define CROSSDEPLOY_API_GPU_KERNELS_H_

#include <tvm/ffi/cast.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/support/serializer.h>

#include <bit>
#include <string>
#include <vector>

#include "bytes_io.h"
#include "gpu.h"

namespace crossdeploy {

namespace ffi = tvm::ffi;

// Kernels, in the layout in which TVM exports OpenCL's: a format, the signatures, and the code.
class GpuKernels final : public ffi::ModuleObj {
 public:
  GpuKernels(Gpu& gpu, const char* kind, const std::string& format, const ffi::Bytes& bytes)
      : gpu_(gpu), kind_(kind) {
    tvm::support::BytesInStream stream(std::string_view(bytes.data(), bytes.size()));
    std::string found, code;
    uint64_t count = 0;
    Expect(stream.Read(&found) && found == format && stream.Read(&count) && count < bytes.size());
    while (count-- > 0) {
      Kernel& kernel = kernels_.emplace_back();
      std::vector<std::string> tags;
      std::vector<int32_t> extras;
      Expect(stream.Read(&found) && stream.Read(&kernel.name) && stream.Read(&kernel.types) &&
             stream.Read(&tags) && stream.Read(&extras));
      for (const std::string& tag : tags) kernel.sizes.push_back(PlaceOf(tag));
    }
    Expect(stream.Read(&code));
    std::vector<cd_gpu_signature> signatures;
    for (const Kernel& kernel : kernels_) {
      size_t buffers = 0;
      for (const DLDataType type : kernel.types) buffers += type.code == kDLOpaqueHandle;
      signatures.push_back({kernel.name.c_str(), buffers, kernel.types.size() - buffers});
    }
    gpu_.Check(gpu_.table().load(code.data(), code.size(), signatures.data(), signatures.size(),
                                 &program_));
  }

  ~GpuKernels() { gpu_.table().unload(program_); }

  const char* kind() const override { return kind_; }
  int GetPropertyMask() const override { return ffi::Module::kRunnable; }

  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) override {
    for (size_t index = 0; index < kernels_.size(); ++index) {
      if (kernels_[index].name != name) continue;
      const auto self = ffi::GetRef<ffi::Module>(this);
      return ffi::Function::FromPacked(
          [self, this, index](ffi::PackedArgs arguments, ffi::Any*) { Launch(index, arguments); });
    }
    return std::nullopt;
  }

 private:
  struct Kernel {
    std::string name;
    std::vector<DLDataType> types;
    std::vector<int> sizes;  // For each further argument: 0 to 2 for groups, 3 to 5 for threads.
  };

  static void Expect(bool intact) {
    if (!intact) ThrowGpuError(CD_ERROR_LOAD, "its kernels are damaged, or of an unknown format");
  }

  static int PlaceOf(const std::string& tag) {
    for (int place = 0; place < 6; ++place) {
      if (tag == std::string(place < 3 ? "blockIdx." : "threadIdx.") + "xyz"[place % 3])
        return place;
    }
    ThrowGpuError(CD_ERROR_UNSUPPORTED,
                  "a kernel is launched with " + tag + ", which is not supported");
  }

  static cd_gpu_argument Convert(DLDataType type, ffi::AnyView value) {
    const size_t size = (type.bits + 7) / 8;
    if (type.code == kDLOpaqueHandle) {
      void* buffer = value.cast<void*>();
      if (buffer == nullptr) ThrowGpuError(CD_ERROR_ARGUMENT, "a kernel was given a null buffer");
      return {buffer, 0, size};
    }
    if (type.code != kDLFloat) return {nullptr, static_cast<uint64_t>(value.cast<int64_t>()), size};
    if (size < 4)
      ThrowGpuError(CD_ERROR_UNSUPPORTED, "a kernel takes a scalar half, which is unsupported");
    const double real = value.cast<double>();
    const uint64_t narrow = std::bit_cast<uint32_t>(static_cast<float>(real));
    return {nullptr, size == 4 ? narrow : std::bit_cast<uint64_t>(real), size};
  }

  void Launch(size_t index, ffi::PackedArgs given) {
    const Kernel& kernel = kernels_[index];
    if (static_cast<size_t>(given.size()) != kernel.types.size() + kernel.sizes.size()) {
      ThrowGpuError(CD_ERROR_ARGUMENT,
                    "the kernel " + kernel.name + " got the wrong number of arguments");
    }
    int next = 0;
    std::vector<cd_gpu_argument> arguments;
    arguments.reserve(kernel.types.size());
    for (const DLDataType type : kernel.types) arguments.push_back(Convert(type, given[next++]));
    cd_gpu_launch launch{index, arguments.data(), arguments.size(), {1, 1, 1}, {1, 1, 1}};
    for (const int place : kernel.sizes) {
      const int64_t size = given[next++].cast<int64_t>();
      if (size <= 0) return;  // Its tensors are empty.
      (place < 3 ? launch.groups : launch.threads)[place % 3] = static_cast<size_t>(size);
    }
    gpu_.Check(gpu_.table().launch(program_, &launch));
  }

  Gpu& gpu_;
  const char* const kind_;
  std::vector<Kernel> kernels_;
  void* program_;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_GPU_KERNELS_H_
