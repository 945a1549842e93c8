// One device, with one queue that keeps its order.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "../gpu/kernel_cache.h"
#include "api.h"

namespace crossdeploy::gpu {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

// A mobile driver starts nothing until it is flushed.
constexpr int kLaunchesPerFlush = 16;

// TVM puts a mark before each kernel, and each part is a program by itself. Ours are one program.
std::string_view SourceOf(std::string_view code, const std::string& kernel) {
  const std::string mark = "// Function: ";
  const size_t start = code.find(mark + kernel + '\n');
  if (start == std::string_view::npos) return code;
  return code.substr(start, code.find(mark, start + 1) - start);
}

class OpenClDriver final : public Driver {
 public:
  OpenClDriver(const Api& api, cl_platform_id platform, cl_device_id id, const Device& device)
      : api_(api), id_(id), device_(device) {
    const cl_context_properties properties[] = {
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
    cl_int status;
    context_.reset(api_.clCreateContext(properties, 1, &id, nullptr, nullptr, &status));
    Check(status, "clCreateContext");
    MakeQueue(0);
  }

  void* Allocate(size_t size) override {
    cl_int status;
    const cl_mem_flags place = device_.unified_memory ? CL_MEM_ALLOC_HOST_PTR : 0;
    Owned<cl_mem> buffer(
        api_.clCreateBuffer(context_.get(), CL_MEM_READ_WRITE | place, size, nullptr, &status),
        api_.clReleaseMemObject);
    Check(status, "clCreateBuffer");
    // Drivers allocate on first use, when we could no longer say what was too large.
    Upload(buffer.get(), 0, "", 1);
    return buffer.release();
  }

  void Free(void* buffer) override { api_.clReleaseMemObject(static_cast<cl_mem>(buffer)); }

  void Upload(void* buffer, size_t offset, const char* data, size_t size) override {
    if (device_.unified_memory) {
      return Mapped(buffer, offset, size, CL_MAP_WRITE_INVALIDATE_REGION,
                    [&](void* place) { std::memcpy(place, data, size); });
    }
    Check(api_.clEnqueueWriteBuffer(queue_.get(), static_cast<cl_mem>(buffer), CL_TRUE, offset,
                                    size, data, 0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
  }

  void Download(void* buffer, size_t offset, char* data, size_t size) override {
    if (device_.unified_memory) {
      return Mapped(buffer, offset, size, CL_MAP_READ,
                    [&](void* place) { std::memcpy(data, place, size); });
    }
    Check(api_.clEnqueueReadBuffer(queue_.get(), static_cast<cl_mem>(buffer), CL_TRUE, offset, size,
                                   data, 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void Copy(void* from, size_t from_offset, void* to, size_t to_offset, size_t size) override {
    Check(api_.clEnqueueCopyBuffer(queue_.get(), static_cast<cl_mem>(from), static_cast<cl_mem>(to),
                                   from_offset, to_offset, size, 0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  }

  std::unique_ptr<Program> Load(std::string_view code,
                                std::span<const cd_gpu_signature> signatures) override {
    auto result = std::make_unique<Kernels>(*this);
    result->kernels = Find(code, signatures);
    const auto is_cramped = [](const Kernel& kernel) { return kernel.most < kernel.required; };
    if (std::ranges::any_of(result->kernels, is_cramped) && code.find("ANY_GROUP") != code.npos) {
      result->kernels = Find("#define ANY_GROUP\n" + std::string(code), signatures);
      for (Kernel& kernel : result->kernels) kernel.any_group = kernel.required == 0;
    }
    const Kernel* worst = nullptr;
    for (const Kernel& kernel : result->kernels) {
      if (is_cramped(kernel) && (worst == nullptr || kernel.most < worst->most)) worst = &kernel;
    }
    if (worst != nullptr) RefuseGroup(*worst, worst->required);
    return result;
  }

  void Finish() override {
    if (unflushed_ != 0) Flush();
    Check(api_.clFinish(queue_.get()), "clFinish");
  }

  // A queue that can be timed is slower, so it is kept only for as long as that.
  void StartTiming() override {
    Finish();
    MakeQueue(CL_QUEUE_PROFILING_ENABLE);
    events_.clear();
    timing_ = true;
  }

  std::vector<double> StopTiming() override {
    timing_ = false;
    Finish();
    std::vector<double> times;
    for (const Owned<cl_event>& event : events_) {
      const auto moment = [&](cl_profiling_info name) {
        cl_ulong time;
        Check(api_.clGetEventProfilingInfo(event.get(), name, sizeof time, &time, nullptr),
              "clGetEventProfilingInfo");
        return time;
      };
      times.push_back((moment(CL_PROFILING_COMMAND_END) - moment(CL_PROFILING_COMMAND_START)) /
                      1e3);
    }
    events_.clear();
    MakeQueue(0);
    return times;
  }

 private:
  struct Kernel {
    std::string name;
    Owned<cl_kernel> handle;
    size_t most = SIZE_MAX;  // Work-items in a group. It falls as a kernel needs more registers.
    size_t required = 0;     // By its source, if that says.
    bool any_group = false;
  };

  struct Kernels final : Program {
    explicit Kernels(OpenClDriver& owner) : driver(owner) {}
    void Launch(const cd_gpu_launch& launch) override {
      driver.Launch(kernels[launch.kernel], launch);
    }

    OpenClDriver& driver;
    std::vector<Kernel> kernels;
  };

  std::vector<Kernel> Find(std::string_view code, std::span<const cd_gpu_signature> signatures) {
    std::vector<Kernel> kernels;
    Owned<cl_program> program(nullptr, api_.clReleaseProgram);  // Its kernels keep it alive.
    std::string_view built;
    for (const cd_gpu_signature& signature : signatures) {
      const std::string name = signature.name;
      if (const std::string_view source = SourceOf(code, name); source.data() != built.data()) {
        program = Build(built = source);
      }
      cl_int status;
      cl_kernel handle = api_.clCreateKernel(program.get(), name.c_str(), &status);
      Check(status, "finding the kernel " + name);
      Kernel& kernel = kernels.emplace_back(Kernel{name, {handle, api_.clReleaseKernel}});
      size_t shape[3] = {};
      api_.clGetKernelWorkGroupInfo(handle, id_, CL_KERNEL_WORK_GROUP_SIZE, sizeof kernel.most,
                                    &kernel.most, nullptr);
      api_.clGetKernelWorkGroupInfo(handle, id_, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof shape,
                                    shape, nullptr);
      kernel.required = shape[0] * shape[1] * shape[2];
    }
    return kernels;
  }

  [[noreturn]] void RefuseGroup(const Kernel& kernel, size_t threads) const {
    throw Failure(CD_ERROR_UNSUPPORTED,
                  "the kernel " + kernel.name + " has work-groups of " + std::to_string(threads) +
                      ", and " + device_.name + " allows it " + std::to_string(kernel.most) +
                      "; set work_group_size to that in the board file, and build again");
  }

  template <typename Use>
  void Mapped(void* buffer, size_t offset, size_t size, cl_map_flags flags, Use use) {
    const auto memory = static_cast<cl_mem>(buffer);
    cl_int status;
    void* place = api_.clEnqueueMapBuffer(queue_.get(), memory, CL_TRUE, flags, offset, size, 0,
                                          nullptr, nullptr, &status);
    Check(status, "clEnqueueMapBuffer");
    use(place);
    Check(api_.clEnqueueUnmapMemObject(queue_.get(), memory, place, 0, nullptr, nullptr),
          "clEnqueueUnmapMemObject");
  }

  void MakeQueue(cl_command_queue_properties properties) {
    cl_int status;
    cl_command_queue queue = api_.clCreateCommandQueue(context_.get(), id_, properties, &status);
    Check(status, "clCreateCommandQueue");
    queue_.reset(queue);
  }

  void Flush() {
    unflushed_ = 0;
    ++submits;
    Check(api_.clFlush(queue_.get()), "clFlush");
  }

  void Launch(const Kernel& kernel, const cd_gpu_launch& launch) {
    cl_kernel handle = kernel.handle.get();
    for (cl_uint index = 0; index < launch.argument_count; ++index) {
      const cd_gpu_argument& given = launch.arguments[index];
      Check(given.buffer != nullptr
                ? api_.clSetKernelArg(handle, index, sizeof(cl_mem), &given.buffer)
                : api_.clSetKernelArg(handle, index, given.size, &given.bits),
            "clSetKernelArg");
    }
    size_t all[3];
    for (int axis = 0; axis < 3; ++axis) all[axis] = launch.groups[axis] * launch.threads[axis];
    size_t threads[3] = {launch.threads[0], launch.threads[1], launch.threads[2]};
    while (kernel.any_group && (threads[0] > kernel.most || all[0] % threads[0] != 0)) --threads[0];
    if (const size_t count = threads[0] * threads[1] * threads[2]; count > kernel.most) {
      RefuseGroup(kernel, count);
    }
    cl_event event = nullptr;
    const cl_int status = api_.clEnqueueNDRangeKernel(
        queue_.get(), handle, 3, nullptr, all, threads, 0, nullptr, timing_ ? &event : nullptr);
    if (status != CL_SUCCESS) Check(status, "the kernel " + kernel.name);
    if (timing_) events_.emplace_back(event, api_.clReleaseEvent);
    if (++unflushed_ == kLaunchesPerFlush) Flush();
  }

  Owned<cl_program> Build(std::string_view source) {
    if (source.find("cl_khr_fp16 : require") != source.npos && !device_.half_arithmetic) {
      throw Failure(CD_ERROR_UNSUPPORTED,
                    device_.name +
                        " lacks cl_khr_fp16, which the board file promised; set "
                        "`fp16: false` under `backends`, and build again");
    }
    const CacheEntry entry(device_.name + '\n' + device_.driver, source);
    Owned<cl_program> program(nullptr, api_.clReleaseProgram);
    const auto build = [&] {
      return api_.clBuildProgram(program.get(), 1, &id_, "", nullptr, nullptr);
    };
    cl_int status;
    if (const std::string binary = entry.Read(); !binary.empty()) {
      const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
      const size_t size = binary.size();
      program.reset(
          api_.clCreateProgramWithBinary(context_.get(), 1, &id_, &size, &bytes, nullptr, &status));
      if (status == CL_SUCCESS && build() == CL_SUCCESS) return program;
    }
    const char* text = source.data();
    const size_t size = source.size();
    program.reset(api_.clCreateProgramWithSource(context_.get(), 1, &text, &size, &status));
    Check(status, "clCreateProgramWithSource");
    ++compiled;
    if (status = build(); status != CL_SUCCESS) {
      throw Failure(CD_ERROR_LOAD, device_.name + " cannot build the kernels (OpenCL error " +
                                       std::to_string(status) + "). Its build log:\n" +
                                       TextOf(api_.clGetProgramBuildInfo, program.get(), id_,
                                              CL_PROGRAM_BUILD_LOG));
    }
    if (entry.writable()) entry.Write(BinaryOf(program.get()));  // Asking may compile it again.
    return program;
  }

  std::string BinaryOf(cl_program program) const {
    size_t size = 0;
    api_.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr);
    std::string binary(size, '\0');
    char* data = binary.data();
    const bool got = size != 0 && api_.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof data,
                                                        &data, nullptr) == CL_SUCCESS;
    return got ? binary : "";
  }

  const Api api_;
  const cl_device_id id_;
  const Device& device_;
  Owned<cl_context> context_{nullptr, api_.clReleaseContext};
  Owned<cl_command_queue> queue_{nullptr, api_.clReleaseCommandQueue};
  int unflushed_ = 0;
  bool timing_ = false;
  std::vector<Owned<cl_event>> events_;
};

}  // namespace

std::unique_ptr<Driver> OpenDriver(const Api& api, cl_platform_id platform, cl_device_id id,
                                   const Device& device) {
  // PoCL aborts if it cannot find `ld`, and a program that was deployed has no variables.
  if (device.kind == Kind::kSoftware) setenv("PATH", "/usr/bin:/bin", 0);
  return std::make_unique<OpenClDriver>(api, platform, id, device);
}

}  // namespace crossdeploy::gpu
