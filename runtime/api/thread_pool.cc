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
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "cores.h"
#include "workspace.h"

namespace crossdeploy {
namespace {

// More would even out unequal cores better, and cost more in loops of a few microseconds.
constexpr int kTasksForEachThread = 8;

// How a thread waits before it sleeps.
struct Patience {
  std::chrono::microseconds time;
  bool yields;
};

// A model's loops follow each other within microseconds. The thread that we wait for may need this
// core, and a worker with no task is the best one to lose it.
constexpr Patience kForWork{std::chrono::milliseconds(2), true};
// A task that is later than this has probably lost its core. It is given ours once that is idle,
// whereas a yield would give ours to any busy process.
constexpr Patience kForLastTasks{std::chrono::microseconds(200), false};

// Spins until `done()`, or patience runs out, and returns whether it was done.
template <typename Done>
bool Spin(Done done, Patience patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience.time;
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
      __asm__ volatile("yield");
#endif
    }
    if (patience.yields) std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// A counter that one thread advances and another waits on.
class alignas(64) Signal {
 public:
  uint32_t count() const { return count_; }

  void Advance(uint32_t steps = 1) {
    count_ += steps;
    if (sleepers_ != 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
  }

  void Await(uint32_t count, Patience patience = kForWork) {
    const auto reached = [&] { return static_cast<int32_t>(count_ - count) >= 0; };
    if (Spin(reached, patience)) return;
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

// The tasks that are meant for one thread. It takes them from the front, and the others from the
// back, so that it works on the same part of a tensor from one loop to the next.
class alignas(64) Share {
 public:
  void Fill(uint32_t first, uint32_t end) {
    range_.store(first << 16 | end, std::memory_order_release);
  }

  // Returns a task's index, or -1.
  int Take(bool from_front) {
    uint32_t range = range_.load(std::memory_order_relaxed);
    while (range >> 16 < (range & 0xffff)) {
      if (range_.compare_exchange_weak(range, from_front ? range + (1 << 16) : range - 1)) {
        return static_cast<int>(from_front ? range >> 16 : (range & 0xffff) - 1);
      }
    }
    return -1;
  }

 private:
  std::atomic<uint32_t> range_ = 0;
};

// Set while a thread runs a task: a parallel loop inside another runs on that one thread.
thread_local bool in_task = false;

// One parallel loop.
struct Job {
  void RunTask(int index, bool on_worker) {
    const bool outer = std::exchange(in_task, true);
    const bool failed = task(index, &group, closure) != 0;
    in_task = outer;
    if (failed && on_worker) DropWorkspaces();  // The caller is inside the kernel that launched it.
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

  void Refresh() {
    const cpu_set_t allowed = AllowedCpus();
    if (CPU_EQUAL(&allowed, &cores_.all)) return;
    Stop();
    cores_ = FindCores(allowed);
  }

  // Whether a team of this size should keep off some of the CPUs.
  bool KeepsToBigCores(int count) const {
    return count <= CPU_COUNT(&cores_.big) && !CPU_EQUAL(&cores_.big, &cores_.all);
  }

  // The caller is one of the team. It waits for tasks, and never for a worker that has taken none.
  void Run(Job* job, int team) {
    Staff(team - 1);
    job_ = job;
    team_.store(team, std::memory_order_relaxed);
    const int each = job->group.num_task / team;
    for (int i = 0; i < team; ++i) shares_[i].Fill(i * each, (i + 1) * each);
    for (int i = 1; i < team; ++i) workers_[i - 1]->start.Advance();
    awaited_ += job->group.num_task - RunTasks(0);
    finished_.Await(awaited_, kForLastTasks);
  }

 private:
  struct Worker {
    Signal start;
    std::thread thread;
  };

  // Returns how many it ran. A late worker may be here after its loop has ended, so it looks at the
  // job only while it holds a task.
  int RunTasks(int own) {
    const int team = team_.load(std::memory_order_relaxed);
    int count = 0;
    for (int step = 0; step < team && own < team; ++step) {
      Share& share = shares_[(own + step) % team];
      for (int index; (index = share.Take(step == 0)) >= 0; ++count) job_->RunTask(index, own != 0);
    }
    return count;
  }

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
    for (uint32_t seen = 0;;) {
      start->Await(seen + 1);
      seen = start->count();
      if (stopping_) return;
      if (const int count = RunTasks(index)) finished_.Advance(count);
    }
  }

  void Stop() {
    stopping_ = true;
    for (auto& worker : workers_) worker->start.Advance();
    for (auto& worker : workers_) worker->thread.join();
    workers_.clear();
    stopping_ = false;
  }

  Signal finished_;
  Share shares_[kMaxThreads];
  Cores cores_ = FindCores(AllowedCpus());
  std::vector<std::unique_ptr<Worker>> workers_;
  Job* job_ = nullptr;
  std::atomic<int> team_ = 0;
  std::atomic<bool> stopping_ = false;
  uint32_t awaited_ = 0;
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

// Inside a scope, the thread may have been kept to the big cores by us.
Pool& RefreshedPool() {
  Pool& pool = ThisThreadsPool();
  if (scope_count == 0) pool.Refresh();
  return pool;
}

int Launch(FTVMParallelLambda task, void* closure, int count, int tasks_for_each) try {
  const int team = in_task ? 1 : count > 0 ? count : CurrentThreadCount();
  if (team > kMaxThreads) throw std::length_error("a parallel loop asks for too many threads");
  Barrier barrier;
  Job job{
      .task = task, .closure = closure, .group = {&barrier, team == 1 ? 1 : team * tasks_for_each}};
  if (team == 1) {
    job.RunTask(0, false);
  } else {
    ThisThreadsPool().Run(&job, team);
  }
  return job.Finish();
} catch (const std::exception& error) {
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
  return -1;
}

}  // namespace

int ForkCount() { return fork_count; }

bool HasWorkers() { return ThisThreadsPool().has_workers(); }

int DefaultThreadCount() { return std::min(RefreshedPool().cores().big_count, kMaxThreads); }

int CurrentThreadCount() { return scope_count != 0 ? scope_count : DefaultThreadCount(); }

int ShareLoop(FTVMParallelLambda task, void* closure, int count) {
  return Launch(task, closure, count, count > 0 ? 1 : kTasksForEachThread);
}

ThreadScope::ThreadScope(int count) : outer_count_(scope_count) {
  const Pool& pool = RefreshedPool();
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

int TVMBackendParallelLaunch(FTVMParallelLambda task, void* closure, int count) {
  return crossdeploy::Launch(task, closure, count, 1);
}

int TVMBackendParallelBarrier(int, TVMParallelGroupEnv* group) {
  auto* barrier = static_cast<crossdeploy::Barrier*>(group->sync_handle);
  const auto size = static_cast<uint32_t>(group->num_task);
  const uint32_t arrival = barrier->arrivals++;
  if (arrival % size == size - 1) barrier->passed.Advance();
  barrier->passed.Await(arrival / size + 1);
  return 0;
}
