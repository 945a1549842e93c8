// Makes TVM modules from a model's library. TVM's own loader copies the embedded data twice before
// it makes tensors of it, so that the weights are in memory four times over. This one reads them in
// place. It is a header because a unit of its own would parse TVM's headers once more.
#ifndef CROSSDEPLOY_API_UNPACK_H_
#define CROSSDEPLOY_API_UNPACK_H_

#include <dlfcn.h>
#include <ffi/extra/module_internal.h>
#include <sys/mman.h>
#include <tvm/support/serializer.h>
#include <unistd.h>

#include "bytes_io.h"
#include "failure.h"
#include "library.h"
#include "thread_pool.h"
#include "weights.h"

namespace crossdeploy {

namespace ffi = tvm::ffi;

// A library's functions, with its embedded data kept from TVM's sight.
class CodeOnly final : public ffi::Library {
 public:
  CodeOnly(crossdeploy::Library library, std::string prefix)
      : library_(std::move(library)), prefix_(std::move(prefix)) {}

  void* GetSymbol(const ffi::String& name) override {
    if (name == ffi::symbol::tvm_ffi_library_bin) return nullptr;
    return dlsym(library_.get(), (prefix_ + name.c_str()).c_str());
  }

 private:
  crossdeploy::Library library_;
  std::string prefix_;  // Of the symbols of one of a split model's modules.
};

// Lets go of pages that the file still backs, so that they stop counting as the process's memory.
inline void ReleasePages(std::string_view bytes) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t begin = (address + page - 1) / page * page;
  const uintptr_t end = (address + bytes.size()) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

inline ffi::Module LoadInPlace(const std::string& kind, std::string_view bytes) {
  const auto load = ffi::Function::GetGlobal("ffi.Module.load_from_bytes." + kind);
  if (!load) throw Failure(CD_ERROR_UNSUPPORTED, "this libtvm_runtime.so cannot load " + kind);
  auto borrowed = ffi::make_object<ffi::details::BytesObj>();
  borrowed->data = bytes.data();
  borrowed->size = bytes.size();
  const auto module = (*load)(ffi::ObjectRef(borrowed)).cast<ffi::Module>();
  ReleasePages(bytes);
  return module;
}

// TVM has pointed the code at TVMBackendParallelLaunch, which suits any loop.
inline void ShareLoops(const Library& library, const std::string& prefix) {
  void* launch = dlsym(library.get(), (prefix + "__TVMBackendParallelLaunch").c_str());
  if (launch != nullptr &&
      !dlsym(library.get(), (prefix + "__TVMBackendParallelBarrier").c_str())) {
    *static_cast<decltype(&ShareLoop)*>(launch) = ShareLoop;
  }
}

// The data is its size, the tree of imports as offsets into a list of children, and then each
// module's kind and bytes. The kind "_lib" has no bytes, and stands for the library's code. The
// kind "crossdeploy.weights" comes last, and is no module: it holds the first one's weights.
// Each CPU variant's data has its number after the symbol, and ends in the same weights.
inline ffi::Module Unpack(const Library& library, const std::string& prefix, int variant) {
  std::string symbol = prefix + ffi::symbol::tvm_ffi_library_bin;
  if (variant != 0) symbol += '_' + std::to_string(variant);
  const auto* data = static_cast<char*>(dlsym(library.get(), symbol.c_str()));
  ExpectIntact(data != nullptr);
  uint64_t size;
  std::memcpy(&size, data, sizeof size);
  tvm::support::BytesInStream stream(std::string_view(data + sizeof size, size));

  std::vector<uint64_t> offsets, children;
  ExpectIntact(stream.Read(&offsets) && stream.Read(&children) && offsets.size() >= 2);
  std::vector<ffi::Module> modules;
  while (modules.size() + 1 < offsets.size()) {
    std::string kind;
    ExpectIntact(stream.Read(&kind));
    if (kind == "_lib") {
      modules.push_back(ffi::CreateLibraryModule(ffi::make_object<CodeOnly>(library, prefix)));
      ShareLoops(library, prefix);
    } else {
      ExpectIntact(stream.Read(&size));
      const std::string_view bytes = stream.Take(size);
      ExpectIntact(bytes.size() == size);
      if (kind == "crossdeploy.weights" && !modules.empty()) {
        AttachWeights(library, bytes, modules.front());
        break;
      }
      modules.push_back(LoadInPlace(kind, bytes));
    }
  }
  for (size_t parent = 0; parent < modules.size(); ++parent) {
    for (uint64_t i = offsets[parent]; i < offsets[parent + 1]; ++i) {
      ExpectIntact(i < children.size() && children[i] < modules.size());
      modules[parent]->ImportModule(modules[children[i]]);
    }
  }
  return modules.front();
}

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_UNPACK_H_
