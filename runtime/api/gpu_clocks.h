// Two ways to time a GPU's work.
#ifndef CROSSDEPLOY_API_GPU_CLOCKS_H_
#define CROSSDEPLOY_API_GPU_CLOCKS_H_

#include <tvm/runtime/tensor.h>
#include <tvm/runtime/timer.h>

#include <chrono>
#include <numeric>
#include <vector>

#include "gpu.h"

namespace crossdeploy {

namespace ffi = tvm::ffi;
namespace runtime = tvm::runtime;

// For time_evaluator: what a caller would wait, not the kernels' time alone.
class GpuTimer final : public runtime::TimerNode {
 public:
  explicit GpuTimer(Gpu& gpu) : gpu_(gpu) {}

  void Start() override { start_ = Settle(); }
  void Stop() override { elapsed_ = Settle() - start_; }
  int64_t SyncAndGetElapsedNanos() override { return elapsed_.count(); }

 private:
  std::chrono::steady_clock::time_point Settle() {
    gpu_.Check(gpu_.table().finish());
    return std::chrono::steady_clock::now();
  }

  Gpu& gpu_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::nanoseconds elapsed_{};
};

// For models that time themselves: the device's own time for the launches between marks.
class GpuStopwatch {
 public:
  explicit GpuStopwatch(Gpu& gpu) : gpu_(gpu) {}

  void Start() {
    gpu_.Check(gpu_.table().start_timing());
    marks_.clear();
    Mark();
  }

  void Mark() {
    cd_gpu_info info;
    gpu_.table().describe(&info);
    marks_.push_back(info.launches);
  }

  runtime::Tensor Read() {
    if (marks_.empty()) ThrowGpuError(CD_ERROR_STATE, "the stopwatch was never started");
    std::vector<double> times(marks_.back() - marks_.front());
    gpu_.Check(gpu_.table().stop_timing(times.data(), times.size()));
    const auto laps = static_cast<int64_t>(marks_.size()) - 1;
    auto result = runtime::Tensor::Empty({laps}, {kDLFloat, 64, 1}, {kDLCPU, 0});
    const auto at = [&](int64_t mark) { return times.begin() + (marks_[mark] - marks_.front()); };
    for (int64_t lap = 0; lap < laps; ++lap) {
      static_cast<double*>(result->data)[lap] = std::accumulate(at(lap), at(lap + 1), 0.0);
    }
    return result;
  }

 private:
  Gpu& gpu_;
  std::vector<uint64_t> marks_;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_GPU_CLOCKS_H_
