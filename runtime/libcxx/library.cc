// The parts of libc++ that the runtime uses, from Zig's own copy of its source.
// Zig would build all of it, a file at a time, which takes five times as long.
// clang-format off
#include <memory.cpp>  // First, since it changes what the headers define.

#include <call_once.cpp>
#include <chrono.cpp>
#include <condition_variable.cpp>
#include <exception.cpp>
#include <functional.cpp>
#include <future.cpp>
#include <hash.cpp>
#include <ios.cpp>
#include <ios.instantiations.cpp>
#include <iostream.cpp>
#include <locale.cpp>
#include <mutex.cpp>
#include <new_helpers.cpp>
#include <optional.cpp>
#include <random.cpp>
#include <stdexcept.cpp>
#include <string.cpp>
#include <system_error.cpp>
#include <thread.cpp>
#include <variant.cpp>
#include <verbose_abort.cpp>
