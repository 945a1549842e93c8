// A model's weights are used where they are mapped: in its library, or past 2 GB in a file beside
// it. compiler/codegen/weights_file.py writes them.
#ifndef CROSSDEPLOY_API_WEIGHTS_H_
#define CROSSDEPLOY_API_WEIGHTS_H_

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <tvm/runtime/tensor.h>
#include <tvm/runtime/vm/executable.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "failure.h"
#include "library.h"

namespace crossdeploy {

inline void ExpectIntact(bool intact) {
  if (!intact) throw Failure(CD_ERROR_LOAD, "its data is damaged; copy it again");
}

struct WeightsHeader {
  static constexpr size_t kTrailer = 64;  // After the weights. It starts with the digest.

  uint64_t size;
  uint64_t start;  // How far after this header's first byte they are, or 0 if in their own file.
  char digest[32];
};

// Maps NAME.weights, for the library NAME.so that holds this address.
inline std::shared_ptr<void> MapWeightsFile(const void* inside, const WeightsHeader& header) {
  Dl_info library;
  ExpectIntact(dladdr(inside, &library) != 0);
  std::string path = library.dli_fname;
  const size_t suffix = path.rfind(".so");
  if (suffix != std::string::npos && path.find('/', suffix) == std::string::npos) {
    path.resize(suffix);
  }
  path += ".weights";
  const auto refuse = [&](const char* cause) {
    throw Failure(CD_ERROR_LOAD, "it needs " + path + " from the same build: " + cause);
  };
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) refuse(std::strerror(errno));
  const size_t size = header.size + WeightsHeader::kTrailer;
  const bool whole = lseek(file, 0, SEEK_END) == static_cast<off_t>(size);
  void* data = whole ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  const int cause = errno;
  close(file);
  if (data == MAP_FAILED) refuse(whole ? std::strerror(cause) : "that file has another size");
  std::shared_ptr<void> mapping(data, [size](void* start) { munmap(start, size); });
  if (std::memcmp(static_cast<char*>(data) + header.size, header.digest, sizeof header.digest)) {
    refuse("that file is from another");
  }
  return mapping;
}

// Puts each weight in the place of the constant that stands for it: one of type int128, whose
// halves hold an offset, a type's code and bits, a rank and a shape. `bytes` start with the header.
inline void AttachWeights(const Library& library, std::string_view bytes, tvm::ffi::Module module) {
  using tvm::runtime::Tensor;
  struct Mapped {
    void AllocData(DLTensor* tensor) { tensor->data = data; }
    void FreeData(DLTensor*) {}
    std::shared_ptr<void> owner;
    char* data;
  };
  WeightsHeader header;
  ExpectIntact(bytes.copy(reinterpret_cast<char*>(&header), sizeof header) == sizeof header);
  Mapped all{library, const_cast<char*>(bytes.data()) + header.start};
  if (header.start == 0) {
    all.owner = MapWeightsFile(bytes.data(), header);
    all.data = static_cast<char*>(all.owner.get());
  } else {
    ExpectIntact(header.start + header.size + WeightsHeader::kTrailer == bytes.size());
  }
  auto& executable = dynamic_cast<tvm::runtime::vm::VMExecutable&>(*module.operator->());
  for (tvm::ffi::Any& constant : executable.constants) {
    const auto* place = constant.as<tvm::ffi::TensorObj>();
    if (place == nullptr || place->dtype.bits != 128) continue;
    const auto* numbers = static_cast<const int64_t*>(place->data);
    const DLDataType type{static_cast<uint8_t>(numbers[1]), static_cast<uint8_t>(numbers[2]), 1};
    const tvm::ffi::Shape shape(numbers + 4, numbers + 4 + numbers[3]);
    constant = Tensor::FromNDAlloc(Mapped{all.owner, all.data + numbers[0]}, shape, type,
                                   DLDevice{kDLCPU, 0});
  }
}

// Kernels prefetch their weights, and each prefetch from a page that is not mapped yet walks the
// page tables in vain, which would make a first run several times slower. The weights that are laid
// out for a kernel are flat. A table keeps its shape, and is paged in only where it is read.
inline void PageInWeights(const tvm::ffi::Module& module) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto& executable =
      dynamic_cast<const tvm::runtime::vm::VMExecutable&>(*module.operator->());
  for (const tvm::ffi::Any& constant : executable.constants) {
    const auto* weight = constant.as<tvm::ffi::TensorObj>();
    if (weight == nullptr || weight->ndim != 1) continue;
    const auto* bytes = static_cast<const volatile char*>(weight->data);
    for (size_t at = 0, size = tvm::ffi::GetDataSize(*weight); at < size; at += page) bytes[at];
  }
}

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_WEIGHTS_H_
