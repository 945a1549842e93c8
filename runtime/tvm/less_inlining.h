// TVM forces its small functions inline. No hot loop of ours is in C++ that calls them, so each
// unit includes this first and leaves the choice to the compiler: less code, and compiled sooner.
#include <tvm/ffi/base_details.h>

#undef TVM_FFI_INLINE
#define TVM_FFI_INLINE inline
