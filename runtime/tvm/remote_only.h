// Most of TVM's files end in a block that registers functions by name when the library loads, which
// keeps them all from being dropped by the linker. Many are there only for an RPC client to call.
// After this header, such a block becomes the function CD_REGISTRATION, and only rpc.cc calls it.
// Each unit defines that name anew before each file, which is why its warnings are off.
#include <tvm/ffi/reflection/registry.h>

#undef TVM_FFI_STATIC_INIT_BLOCK
#define TVM_FFI_STATIC_INIT_BLOCK() extern "C" void CD_REGISTRATION()
