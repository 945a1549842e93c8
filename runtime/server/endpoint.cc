#include "endpoint.h"

#include <dlfcn.h>
#include <runtime/rpc/rpc_endpoint.h>
#include <tvm/ffi/extra/module.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <optional>

#include "../api/library.h"
#include "../api/model.h"
#include "../api/thread_pool.h"
#include "../api/unpack.h"
#include "socket.h"

namespace crossdeploy {
namespace {

namespace ffi = tvm::ffi;
namespace runtime = tvm::runtime;

class SocketChannel final : public runtime::RPCChannel {
 public:
  SocketChannel(int socket, std::atomic<bool>* replying) : socket_(socket), replying_(replying) {}

  size_t Send(const void* data, size_t size) override {
    *replying_ = true;
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket_, data, size, MSG_NOSIGNAL));
    // The endpoint's destructor sends a farewell, and survives only this type of error.
    if (sent < 0) TVM_FFI_THROW(RuntimeError) << "cannot send: " << std::strerror(errno);
    *replying_ = static_cast<size_t>(sent) < size;
    return sent;
  }

  // The endpoint asks for a message's length and then its body. Reading ahead makes that one call.
  size_t Recv(void* data, size_t size) override {
    if (unread_.empty()) {
      if (size >= sizeof ahead_) return Receive(data, size);
      unread_ = {ahead_, Receive(ahead_, sizeof ahead_)};
    }
    const size_t count = unread_.copy(static_cast<char*>(data), size);
    unread_.remove_prefix(count);
    return count;
  }

 private:
  size_t Receive(void* data, size_t size) const {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_, data, size, 0));
    if (count < 0) ThrowErrno("cannot receive");
    return count;
  }

  int socket_;
  std::atomic<bool>* replying_;
  char ahead_[4096];
  std::string_view unread_;
};

// What RPCReference needs in order to write a message.
struct PacketWriter {
  void MessageStart(uint64_t) {}
  void MessageDone() {}
  void WriteArray(const char* data, size_t size) { bytes.append(data, size); }
  template <typename T>
  void Write(const T& value) {
    WriteArray(reinterpret_cast<const char*>(&value), sizeof value);
  }

  std::string bytes;
};

ffi::Module LoadModule(const Scratch& scratch, const std::string& name) {
  std::string path = scratch.PathOf(name);
  if (name.ends_with(".tar") || name.ends_with(".o")) {
    throw std::runtime_error("cannot load " + name +
                             ": this server has no linker; export a .so, linked with the board's "
                             "toolchain as `scons serve` shows");
  }
  // The loader knows libraries by name, and would answer a new upload with the old one.
  if (void* loaded = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    static int aliases = 0;
    const std::string alias = path + '.' + std::to_string(++aliases);
    if (symlink(path.c_str(), alias.c_str()) != 0) ThrowErrno("cannot make " + alias);
    path = alias;
  }
  try {
    const Library checked = OpenLibrary(path);
    if (dlsym(checked.get(), "cd_model_description") != nullptr) {
      return Unpack(checked, "", ReadDescription(checked).cpu_variant.module);
    }
    const auto load = ffi::Function::GetGlobalRequired("ffi.Module.load_from_file.so");
    return load(path, "so").cast<ffi::Module>();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot load " + name + ": " + error.what());
  }
}

void UseThreads(int count) {
  static std::optional<ThreadScope> scope;
  scope.emplace(count != 0 ? count : DefaultThreadCount());
}

// TVM's own takes an affinity mode first. Ours always prefers the big cores.
void ConfigureThreads(ffi::PackedArgs arguments, ffi::Any*) {
  const int count = arguments.size() >= 2 ? arguments[1].cast<int>() : -1;
  if (count < 0 || count > kMaxThreads) {
    throw std::runtime_error("expected a mode, then a count from 0 to " +
                             std::to_string(kMaxThreads));
  }
  UseThreads(count);
}

template <typename Callable>
void Define(const char* name, Callable callable) {
  ffi::Function::SetGlobal(name, ffi::Function::FromTyped(std::move(callable), name));
}

void DefineServices(const Scratch& scratch) {
  using Name = const std::string&;
  Define("tvm.rpc.server.workpath", [&](Name name) { return scratch.PathOf(name); });
  Define("tvm.rpc.server.upload", [&](Name name, const ffi::Bytes& bytes) {
    scratch.Write(name, {bytes.data(), bytes.size()});
  });
  Define("crossdeploy.append", [&](Name name, const ffi::Bytes& bytes) {
    scratch.Append(name, {bytes.data(), bytes.size()});
  });
  Define("tvm.rpc.server.download", [&](Name name) { return ffi::Bytes(scratch.Read(name)); });
  Define("tvm.rpc.server.remove", [&](Name name) { scratch.Remove(name); });
  Define("tvm.rpc.server.listdir", [&](Name name) { return scratch.List(name); });
  Define("tvm.rpc.server.load_module", [&](Name name) { return LoadModule(scratch, name); });
  // A session is a process of its own, so the choice ends with it.
  Define("crossdeploy.use_cpu_variant",
         [](Name name) { setenv("CROSSDEPLOY_CPU_VARIANT", name.c_str(), 1); });
  Define("crossdeploy.cpu_variant", [&](Name name) {
    return ReadDescription(OpenLibrary(scratch.PathOf(name))).cpu_variant.name;
  });
  Define("runtime.NumThreads", [] { return CurrentThreadCount(); });
  ffi::Function::SetGlobal("runtime.config_threadpool",
                           ffi::Function::FromPacked(ConfigureThreads));
}

}  // namespace

void ServeClient(int socket, const Scratch& scratch, std::atomic<bool>* replying) {
  DefineServices(scratch);
  UseThreads(0);
  runtime::RPCEndpoint::Create(std::make_unique<SocketChannel>(socket, replying), "tvm_rpc", "")
      ->ServerLoop();
}

std::string ErrorPacket(const std::string& text) {
  PacketWriter writer;
  runtime::RPCReference::ReturnException(text.c_str(), &writer);
  return writer.bytes;
}

}  // namespace crossdeploy
