// TVM's tensors and virtual machine, from the apache-tvm wheel.
// The first files run between any two kernels. The others are optimised for size, which nearly
// halves the time to compile them.
// clang-format off
#include "less_inlining.h"

#include <runtime/memory/memory_manager.cc>
#include <runtime/tensor.cc>
#include <runtime/vm/builtin.cc>
#include <runtime/vm/bytecode.cc>
#include <runtime/vm/vm.cc>

#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif
#include <runtime/cpu_device_api.cc>
#include <runtime/device_api.cc>
#include <runtime/module.cc>
#include <runtime/timer.cc>
#include <runtime/workspace_pool.cc>
#include <runtime/vm/executable.cc>

#include "remote_only.h"
#define CD_REGISTRATION RegisterFileUtils
#include <runtime/file_utils.cc>
#ifdef __clang__
#pragma clang attribute pop
#endif
