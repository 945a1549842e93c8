// All that only tvm_rpc needs, so that a bundle without it can leave this unit out: TVM's RPC
// endpoint, our server, and what TVM's stock converters call. Our own models never call those
// functions, but a module that a user uploads may.
// None of it is a hot loop, and optimising for size nearly halves the time to compile it.
// clang-format off
#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif
#include "less_inlining.h"

// GCC's optimiser refers to this file's class from the endpoint, though nothing makes one.
#include <runtime/rpc/rpc_channel.cc>
#include <runtime/rpc/rpc_endpoint.cc>
#include <runtime/rpc/rpc_local_session.cc>
#include <runtime/rpc/rpc_module.cc>
#include <runtime/rpc/rpc_session.cc>
#include <runtime/extra/contrib/sort/sort.cc>
#include "../server/endpoint.cc"
#include "../server/handle_service.cc"
#include "../server/handshake.cc"
#include "../server/options.cc"
#include "../server/scratch.cc"
#include "../server/server.cc"
#include "../server/session.cc"
#include "../server/signals.cc"
#include "../server/socket.cc"
#include "../server/tracker.cc"
#ifdef __clang__
#pragma clang attribute pop
#endif
// clang-format on

// See remote_only.h.
extern "C" {
void RegisterObject();
void RegisterFunction();
void RegisterTensor();
void RegisterContainer();
void RegisterJsonParser();
void RegisterJsonWriter();
void RegisterModule();
void RegisterSystemLib();
void RegisterRandom();
void RegisterFileUtils();
}

TVM_FFI_STATIC_INIT_BLOCK() {
  RegisterObject();
  RegisterFunction();
  RegisterTensor();
  RegisterContainer();
  RegisterJsonParser();
  RegisterJsonWriter();
  RegisterModule();
  RegisterSystemLib();
  RegisterRandom();
  RegisterFileUtils();
}
