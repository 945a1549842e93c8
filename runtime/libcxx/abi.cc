// The parts of libc++abi that the runtime uses, from Zig's own copy of its source.
// clang-format off
// The demangler would take 130 kB, only to spell the type of an uncaught exception.
#define LIBCXXABI_NON_DEMANGLING_TERMINATE

#include <abort_message.cpp>
#include <cxa_aux_runtime.cpp>
#include <cxa_default_handlers.cpp>
#include <cxa_exception.cpp>
#include <cxa_exception_storage.cpp>
#include <cxa_guard.cpp>
#include <cxa_handlers.cpp>
#include <cxa_personality.cpp>
#include <cxa_thread_atexit.cpp>
#include <cxa_virtual.cpp>
#include <fallback_malloc.cpp>
#include <private_typeinfo.cpp>
#include <stdlib_exception.cpp>
#include <stdlib_new_delete.cpp>
#include <stdlib_stdexcept.cpp>
#include <stdlib_typeinfo.cpp>
