// The thread pool and the choice of cores, with no model.
#include <cstdlib>
#include <cstring>

#include "../../../runtime/api/cores.cc"
#include "../../../runtime/api/thread_pool.cc"
#include "expect.h"

// No task here fails.
void crossdeploy::DropWorkspaces() { std::abort(); }
void TVMFFIErrorMoveFromRaised(TVMFFIObjectHandle*) { std::abort(); }
void TVMFFIErrorSetRaised(TVMFFIObjectHandle) { std::abort(); }
void TVMFFIErrorSetRaisedFromCStr(const char*, const char*) { std::abort(); }
int TVMFFIObjectDecRef(TVMFFIObjectHandle) { std::abort(); }

namespace {

using namespace crossdeploy;

template <typename Task>
int Call(int index, TVMParallelGroupEnv* group, void* task) {
  (*static_cast<Task*>(task))(index, group);
  return 0;
}

// Loops end while workers are still on their way, and teams change size between them.
void EachTaskOnce() {
  for (int loop = 0; loop < 3000; ++loop) {
    const int team = 2 + loop / 3 % 4;
    const ThreadScope scope(team);
    std::vector<int> runs(team * kTasksForEachThread);
    auto count = [&](int index, TVMParallelGroupEnv*) { ++runs.at(index); };
    EXPECT(ShareLoop(Call<decltype(count)>, &count, 0) == 0);
    EXPECT(std::count(runs.begin(), runs.end(), 1) == std::ssize(runs));
    if (loop % 100 != 0) continue;
    std::atomic<int> arrived = 0;
    auto meet = [&](int index, TVMParallelGroupEnv* group) {
      ++arrived;
      TVMBackendParallelBarrier(index, group);
      EXPECT(arrived == team);
    };
    EXPECT(TVMBackendParallelLaunch(Call<decltype(meet)>, &meet, 0) == 0);
  }
}

// The first task to start does not end until the other thread has done all the rest.
void Relief() {
  const ThreadScope scope(2);
  std::atomic<int> started = 0;
  auto stall = [&](int, TVMParallelGroupEnv* group) {
    if (started++ != 0) return;
    while (started < group->num_task) std::this_thread::yield();
  };
  EXPECT(ShareLoop(Call<decltype(stall)>, &stall, 0) == 0 && started > 2);
}

void Refresh() {
  const cpu_set_t all = AllowedCpus();
  const int usual = DefaultThreadCount();
  Relief();
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one) == 0 && DefaultThreadCount() == 1);
  {
    const ThreadScope scope(2);
    auto confined = [&](int index, TVMParallelGroupEnv* group) {
      TVMBackendParallelBarrier(index, group);
      const cpu_set_t allowed = AllowedCpus();
      EXPECT(CPU_EQUAL(&allowed, &one));
    };
    EXPECT(TVMBackendParallelLaunch(Call<decltype(confined)>, &confined, 0) == 0);
  }
  EXPECT(sched_setaffinity(0, sizeof all, &all) == 0 && DefaultThreadCount() == usual);
}

// `allowed` has a digit for each CPU. Prints the default number of threads, and their CPUs.
void PrintCores(const char* sysfs, std::string_view allowed) {
  cpu_set_t set{};
  for (const char digit : allowed) CPU_SET(digit - '0', &set);
  const Cores cores = FindCores(set, sysfs);
  std::printf("%d on ", cores.big_count);
  for (int cpu = 0; cpu < 10; ++cpu) {
    if (CPU_ISSET(cpu, &cores.big)) std::printf("%d", cpu);
  }
}

}  // namespace

int main(int, char** words) {
  const std::string_view name = words[1];
  if (name == "each-task-once") {
    EachTaskOnce();
  } else if (name == "relief") {
    Relief();
  } else if (name == "refresh") {
    Refresh();
  } else if (name == "overstates") {
    std::printf("%s", MayOverstateFeatures(words[2]) ? "yes" : "no");
  } else {
    PrintCores(words[1], words[2]);
  }
}
