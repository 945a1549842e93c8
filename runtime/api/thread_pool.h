// The threads behind a model's parallel loops. This replaces TVM's pool, which cannot grow, ignores
// `taskset`, leaves the caller's thread pinned, and drops errors when it has one thread.
#ifndef CROSSDEPLOY_API_THREAD_POOL_H_
#define CROSSDEPLOY_API_THREAD_POOL_H_

#include <sched.h>
#include <tvm/runtime/c_backend_api.h>

namespace crossdeploy {

inline constexpr int kMaxThreads = 256;

// One for each big core that the calling thread may use now.
int DefaultThreadCount();

// How many threads the calling thread's parallel loops use now.
int CurrentThreadCount();

// How many times this process has been forked off since the library was loaded.
int ForkCount();

// Whether the calling thread has workers.
bool HasWorkers();

// As TVMBackendParallelLaunch, but with several tasks for each thread, so that those that come free
// can relieve a slow one. The tasks must not meet at a barrier.
int ShareLoop(FTVMParallelLambda task, void* closure, int count);

// While it lives, the calling thread's parallel loops use `count` threads, and that thread keeps to
// the big cores if they are enough: a loop ends only when its last task does.
class ThreadScope {
 public:
  explicit ThreadScope(int count);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int outer_count_;
  bool moved_ = false;
  cpu_set_t outer_cpus_;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_THREAD_POOL_H_
