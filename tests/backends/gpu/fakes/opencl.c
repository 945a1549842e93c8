/* Stands in front of the real OpenCL loader, and allows each kernel fewer work-items than the
 * device does, as Mali and Adreno do for one that needs many registers. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

enum { kMost = 16 };

static void* Real(const char* name) { return dlsym(dlopen(REAL, RTLD_NOW), name); }

static cl_int Limits(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                     size_t size, void* value, size_t* used) {
  if (name == CL_KERNEL_WORK_GROUP_SIZE) return *(size_t*)value = kMost, CL_SUCCESS;
  __typeof__(Limits)* real = Real("clGetKernelWorkGroupInfo");
  return real(kernel, device, name, size, value, used);
}

static cl_int Launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* start,
                     const size_t* all, const size_t* group, cl_uint count, const cl_event* before,
                     cl_event* event) {
  if (group[0] * group[1] * group[2] > kMost) return CL_INVALID_WORK_GROUP_SIZE;
  __typeof__(Launch)* real = Real("clEnqueueNDRangeKernel");
  return real(queue, kernel, rank, start, all, group, count, before, event);
}

/* The way in that a Pixel's library has. */
void* loadOpenCLPointer(const char* name) {
  if (strcmp(name, "clGetKernelWorkGroupInfo") == 0) return Limits;
  return strcmp(name, "clEnqueueNDRangeKernel") == 0 ? Launch : Real(name);
}
