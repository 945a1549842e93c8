// The C API, as one unit: each file by itself would parse and instantiate the same templates
// again, which takes over twice as long.
#include "api/library.cc"

#include "api/axes.cc"
#include "api/block_pool.cc"
#include "api/bundle_version.cc"
#include "api/c_api.cc"
#include "api/cores.cc"
#include "api/cpu_features.cc"
#include "api/engine.cc"
#include "api/gpu.cc"
#include "api/handle.cc"
#include "api/log.cc"
#include "api/model.cc"
#include "api/thread_pool.cc"
#include "api/workspace.cc"
