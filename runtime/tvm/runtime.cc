// TVM's tensors, virtual machine and RPC endpoint, from the apache-tvm wheel.
// None of it is a hot loop, and optimising for size nearly halves the time to compile it.
// clang-format off
#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif
#include <runtime/cpu_device_api.cc>
#include <runtime/device_api.cc>
#include <runtime/file_utils.cc>
#include <runtime/module.cc>
#include <runtime/tensor.cc>
#include <runtime/timer.cc>
#include <runtime/workspace_pool.cc>
#include <runtime/memory/memory_manager.cc>
#include <runtime/vm/builtin.cc>
#include <runtime/vm/bytecode.cc>
#include <runtime/vm/executable.cc>
#include <runtime/vm/vm.cc>
// GCC's optimiser refers to this file's class from the endpoint, though nothing makes one.
#include <runtime/rpc/rpc_channel.cc>
#include <runtime/rpc/rpc_endpoint.cc>
#include <runtime/rpc/rpc_local_session.cc>
#include <runtime/rpc/rpc_module.cc>
#include <runtime/rpc/rpc_session.cc>
#ifdef __clang__
#pragma clang attribute pop
#endif
