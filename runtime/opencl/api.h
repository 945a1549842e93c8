// OpenCL 1.2's functions, found in a library at run time.
#ifndef CROSSDEPLOY_OPENCL_API_H_
#define CROSSDEPLOY_OPENCL_API_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "../gpu/driver.h"

namespace crossdeploy::gpu {

// clang-format off
#define CD_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext) \
  X(clCreateKernel) X(clCreateProgramWithBinary) X(clCreateProgramWithSource) \
  X(clEnqueueCopyBuffer) X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) \
  X(clEnqueueWriteBuffer) X(clFinish) X(clFlush) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clGetEventProfilingInfo) X(clGetKernelWorkGroupInfo) X(clGetPlatformIDs) \
  X(clGetProgramBuildInfo) X(clGetProgramInfo) X(clReleaseCommandQueue) X(clReleaseContext) \
  X(clReleaseEvent) X(clReleaseKernel) X(clReleaseMemObject) X(clReleaseProgram) \
  X(clSetKernelArg) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject)
// clang-format on

struct Api {
#define CD_DECLARE(name) decltype(&::name) name;
  CD_OPENCL_FUNCTIONS(CD_DECLARE)
#undef CD_DECLARE
};

// Throws unless `status` is CL_SUCCESS.
void Check(cl_int status, std::string_view what);

// The text that one of the clGet...Info functions gives for these arguments.
template <typename Query, typename... Arguments>
std::string TextOf(Query query, Arguments... arguments) {
  size_t size = 0;
  if (query(arguments..., 0, nullptr, &size) != CL_SUCCESS) return "";
  std::string text(size, '\0');
  query(arguments..., size, text.data(), nullptr);
  return text.c_str();
}

std::unique_ptr<Driver> OpenDriver(const Api& api, cl_platform_id platform, cl_device_id id,
                                   const Device& device);

}  // namespace crossdeploy::gpu

#endif  // CROSSDEPLOY_OPENCL_API_H_
