// The C API, as one unit: each file by itself would parse and instantiate the same templates
// again, which takes over twice as long.
// Only the last files run for each kernel. The others are optimised for size.
// clang-format off
#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif
#include "tvm/less_inlining.h"

#include "api/library.cc"

#include "api/axes.cc"
#include "api/block_pool.cc"
#include "api/bundle_version.cc"
#include "api/c_api.cc"
#include "api/cores.cc"
#include "api/cpu_features.cc"
#include "api/description.cc"
#include "api/engine.cc"
#include "api/handle.cc"
#include "api/log.cc"
#include "api/model.cc"
#include "api/split_model.cc"
#ifdef __clang__
#pragma clang attribute pop
#endif

#include "api/gpu.cc"
#include "api/thread_pool.cc"
#include "api/workspace.cc"
