#include "workspace.h"

#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/runtime/c_backend_api.h>

#include <algorithm>

#include "axes.h"
#include "block_pool.h"

namespace crossdeploy {
namespace {

struct Workspace {
  Block block;
  bool taken = false;
};

thread_local std::vector<Workspace> workspaces;

void* TakeWorkspace(int device, int id, uint64_t size, int type_code, int type_bits) try {
  if (device != kDLCPU) return TVMBackendAllocWorkspace(device, id, size, type_code, type_bits);
  const auto idle = std::find_if(workspaces.begin(), workspaces.end(),
                                 [](const Workspace& each) { return !each.taken; });
  Workspace& workspace = idle != workspaces.end() ? *idle : workspaces.emplace_back();
  const int64_t shape[] = {static_cast<int64_t>(size)};
  workspace.block.Reserve(ByteCount(shape, 1));
  workspace.taken = true;
  return workspace.block.data();
} catch (const std::exception& error) {
  TVMFFIErrorSetRaisedFromCStr("MemoryError", error.what());
  return nullptr;
}

int GiveWorkspace(int device, int id, void* data) {
  if (device != kDLCPU) return TVMBackendFreeWorkspace(device, id, data);
  for (Workspace& each : workspaces) {
    if (each.block.data() == data) each.taken = false;
  }
  return 0;
}

}  // namespace

void InstallWorkspaces() {
  // Of two symbols with one name, TVM gives a model the one that was registered last.
  [[maybe_unused]] static const int status =
      TVMFFIEnvModRegisterContextSymbol("__TVMBackendAllocWorkspace",
                                        reinterpret_cast<void*>(TakeWorkspace)) |
      TVMFFIEnvModRegisterContextSymbol("__TVMBackendFreeWorkspace",
                                        reinterpret_cast<void*>(GiveWorkspace));
}

void DropWorkspaces() { workspaces.clear(); }

}  // namespace crossdeploy
