// These parts of libc++ declare its classes anew, so they cannot share a unit with its headers.
// clang-format off
#include <condition_variable_destructor.cpp>
#include <mutex_destructor.cpp>
