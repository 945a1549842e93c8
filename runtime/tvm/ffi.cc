// TVM's object system and module loader, from the apache-tvm-ffi wheel.
// None of it is a hot loop, and optimising for size nearly halves the time to compile it.
// clang-format off
#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif
#include "less_inlining.h"

#include <ffi/backtrace.cc>
#include <ffi/error.cc>
#include <ffi/dtype.cc>
#include <ffi/init_once.cc>
#include <ffi/custom_allocator.cc>
#include <ffi/extra/library_module.cc>
#include <ffi/extra/library_module_dynamic_lib.cc>
#include <ffi/extra/env_context.cc>
#include <ffi/extra/env_c_api.cc>

#include "remote_only.h"
#define CD_REGISTRATION RegisterObject
#include <ffi/object.cc>
#define CD_REGISTRATION RegisterFunction
#include <ffi/function.cc>
#define CD_REGISTRATION RegisterTensor
#include <ffi/tensor.cc>
#define CD_REGISTRATION RegisterContainer
#include <ffi/container.cc>
#define CD_REGISTRATION RegisterJsonParser
#include <ffi/extra/json_parser.cc>
#define CD_REGISTRATION RegisterJsonWriter
#include <ffi/extra/json_writer.cc>
#define CD_REGISTRATION RegisterModule
#include <ffi/extra/module.cc>
#define CD_REGISTRATION RegisterSystemLib
#include <ffi/extra/library_module_system_lib.cc>
#define CD_REGISTRATION RegisterRandom
#include <runtime/extra/contrib/random/random.cc>
#ifdef __clang__
#pragma clang attribute pop
#endif

#ifdef _LIBCPP_VERSION
// A static libc++ would bring 130 kB of demangler, only to spell an uncaught exception's type.
extern "C" char* __cxa_demangle(const char*, char*, size_t*, int* status) {
  if (status != nullptr) *status = -2;
  return nullptr;
}
#endif
