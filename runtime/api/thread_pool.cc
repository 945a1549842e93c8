#include "thread_pool.h"

#include <pthread.h>
#include <tvm/ffi/c_api.h>
#include <tvm/runtime/c_backend_api.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "cores.h"
#include "workspace.h"

namespace crossdeploy {
namespace {

// Spins until `done()` or for about `patience`, and returns whether it was done.
template <typename Done>
bool Spin(Done done, std::chrono::microseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
      __asm__ volatile("yield");
#endif
    }
    std::this_thread::yield();  // The thread that we wait for may need this core.
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// A counter that one thread advances and another waits on. A model's loops follow each other within
// microseconds, so the waiter spins before it sleeps.
class alignas(64) Signal {
 public:
  void Advance() {
    ++count_;
    if (sleepers_ != 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
  }

  void Await(uint32_t count) {
    const auto reached = [&] { return static_cast<int32_t>(count_ - count) >= 0; };
    if (Spin(reached, std::chrono::milliseconds(2))) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, reached);
    --sleepers_;
  }

 private:
  std::atomic<uint32_t> count_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

struct Barrier {
  std::atomic<uint32_t> arrivals = 0;
  Signal passed;
};

// Set while a thread runs a task: a parallel loop inside another runs on that one thread.
thread_local bool in_task = false;

// One parallel loop.
struct Job {
  void RunTask(int index) {
    const bool outer = std::exchange(in_task, true);
    const bool failed = task(index, &group, closure) != 0;
    in_task = outer;
    if (failed && index != 0) DropWorkspaces();  // Task 0 is inside the kernel that launched it.
    if (failed && !any_failed.exchange(true)) TVMFFIErrorMoveFromRaised(&error);
  }

  // Raises the first error on the calling thread, and returns TVM's status.
  int Finish() {
    if (!any_failed) return 0;
    if (error == nullptr) {
      TVMFFIErrorSetRaisedFromCStr("RuntimeError", "a parallel loop failed");
    } else {
      TVMFFIErrorSetRaised(error);
      TVMFFIObjectDecRef(error);
    }
    return -1;
  }

  FTVMParallelLambda task;
  void* closure;
  TVMParallelGroupEnv group;
  std::atomic<bool> any_failed = false;
  TVMFFIObjectHandle error = nullptr;
};

class Pool {
 public:
  ~Pool() { Stop(); }

  const Cores& cores() const { return cores_; }
  bool has_workers() const { return !workers_.empty(); }

  // Whether a team of this size should keep off some of the CPUs.
  bool KeepsToBigCores(int count) const {
    return count <= CPU_COUNT(&cores_.big) && !CPU_EQUAL(&cores_.big, &cores_.all);
  }

  // The caller runs task 0, and a worker runs each of the others.
  void Run(Job* job) {
    const int helpers = job->group.num_task - 1;
    Staff(helpers);
    job_ = job;
    for (int i = 0; i < helpers; ++i) workers_[i]->start.Advance();
    job->RunTask(0);
    finished_.Await(started_ += helpers);
  }

 private:
  struct Worker {
    Signal start;
    std::thread thread;
  };

  void Staff(int helpers) {
    const bool big_only = KeepsToBigCores(helpers + 1);
    if (big_only != big_only_) Stop();
    big_only_ = big_only;
    workers_.reserve(helpers);
    for (auto index = static_cast<int>(workers_.size()); index < helpers; ++index) {
      auto worker = std::make_unique<Worker>();
      worker->thread = std::thread(&Pool::Work, this, &worker->start, index + 1, big_only);
      workers_.push_back(std::move(worker));
    }
  }

  void Work(Signal* start, int index, bool big_only) {
    sched_setaffinity(0, sizeof(cpu_set_t), big_only ? &cores_.big : &cores_.all);
    for (uint32_t turn = 1;; ++turn) {
      start->Await(turn);
      if (job_ == nullptr) return;
      job_->RunTask(index);
      finished_.Advance();
    }
  }

  void Stop() {
    job_ = nullptr;
    for (auto& worker : workers_) worker->start.Advance();
    for (auto& worker : workers_) worker->thread.join();
    workers_.clear();
  }

  Signal finished_;
  const Cores cores_ = FindCores();
  std::vector<std::unique_ptr<Worker>> workers_;
  Job* job_ = nullptr;
  uint32_t started_ = 0;
  bool big_only_ = false;
};

// Each calling thread has a pool, which all the models that it runs share.
thread_local std::unique_ptr<Pool> own_pool;

Pool& ThisThreadsPool() {
  if (!own_pool) own_pool = std::make_unique<Pool>();
  return *own_pool;
}

int fork_count = 0;

// A child has none of the workers, so it must neither wait for them nor join them at exit.
void AbandonPool() {
  static Pool* volatile abandoned;  // Keeps a leak checker quiet.
  abandoned = own_pool.release();
  static_cast<void>(abandoned);
  ++fork_count;
}

[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, AbandonPool);

thread_local int scope_count = 0;

}  // namespace

int ForkCount() { return fork_count; }

bool HasWorkers() { return ThisThreadsPool().has_workers(); }

int DefaultThreadCount() { return std::min(ThisThreadsPool().cores().big_count, kMaxThreads); }

int CurrentThreadCount() { return scope_count != 0 ? scope_count : DefaultThreadCount(); }

ThreadScope::ThreadScope(int count) : outer_count_(scope_count) {
  const Pool& pool = ThisThreadsPool();
  scope_count = count;
  moved_ = pool.KeepsToBigCores(count) &&
           sched_getaffinity(0, sizeof outer_cpus_, &outer_cpus_) == 0 &&
           sched_setaffinity(0, sizeof(cpu_set_t), &pool.cores().big) == 0;
}

ThreadScope::~ThreadScope() {
  scope_count = outer_count_;
  if (moved_) sched_setaffinity(0, sizeof outer_cpus_, &outer_cpus_);
}

}  // namespace crossdeploy

int TVMBackendParallelLaunch(FTVMParallelLambda task, void* closure, int count) try {
  using namespace crossdeploy;
  if (in_task) {
    count = 1;
  } else if (count <= 0) {
    count = CurrentThreadCount();
  }
  Barrier barrier;
  Job job{.task = task, .closure = closure, .group = {&barrier, count}};
  if (count == 1) {
    job.RunTask(0);
  } else {
    ThisThreadsPool().Run(&job);
  }
  return job.Finish();
} catch (const std::exception& error) {
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
  return -1;
}

int TVMBackendParallelBarrier(int, TVMParallelGroupEnv* group) {
  auto* barrier = static_cast<crossdeploy::Barrier*>(group->sync_handle);
  const auto size = static_cast<uint32_t>(group->num_task);
  const uint32_t arrival = barrier->arrivals++;
  if (arrival % size == size - 1) barrier->passed.Advance();
  barrier->passed.Await(arrival / size + 1);
  return 0;
}
