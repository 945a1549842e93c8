// TVM forces its small functions inline. Each unit includes this first and leaves the choice to the
// compiler: code that is optimised for size is then smaller, and compiled sooner.
#include <tvm/ffi/base_details.h>

#undef TVM_FFI_INLINE
#define TVM_FFI_INLINE inline
