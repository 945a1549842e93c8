#include <stddef.h>
#include <stdint.h>

typedef int32_t axclError;
typedef void *axclrtContext, *axclrtEngineIOInfo, *axclrtEngineIO;
typedef struct {
  uint32_t num;
  int32_t devices[4];
} axclrtDeviceList;
enum {
  AXCL_VNPU_DISABLE,
  AXCL_MEM_MALLOC_NORMAL_ONLY,
  AXCL_MEMCPY_HOST_TO_DEVICE,
  AXCL_MEMCPY_DEVICE_TO_HOST
};

axclError axclInit(const char*), axclFinalize(void), axclrtGetDeviceList(axclrtDeviceList*);
axclError axclrtSetDevice(int32_t), axclrtResetDevice(int32_t);
axclError axclrtCreateContext(axclrtContext*, int32_t), axclrtSetCurrentContext(axclrtContext),
    axclrtDestroyContext(axclrtContext);
axclError axclrtMalloc(void**, size_t, int), axclrtFree(void*),
    axclrtMemcpy(void*, const void*, size_t, int);
axclError axclrtEngineInit(int), axclrtEngineFinalize(void);
axclError axclrtEngineLoadFromFile(const char*, uint64_t*), axclrtEngineUnload(uint64_t);
axclError axclrtEngineCreateContext(uint64_t, uint64_t*);
axclError axclrtEngineGetIOInfo(uint64_t, axclrtEngineIOInfo*), axclrtEngineDestroyIOInfo(void*);
axclError axclrtEngineCreateIO(void*, axclrtEngineIO*), axclrtEngineDestroyIO(void*);
int32_t axclrtEngineGetInputIndexByName(void*, const char*);
int32_t axclrtEngineGetOutputIndexByName(void*, const char*);
uint64_t axclrtEngineGetInputSizeByIndex(void*, uint32_t, uint32_t);
uint64_t axclrtEngineGetOutputSizeByIndex(void*, uint32_t, uint32_t);
axclError axclrtEngineSetInputBufferByIndex(void*, uint32_t, const void*, uint64_t);
axclError axclrtEngineSetOutputBufferByIndex(void*, uint32_t, const void*, uint64_t);
axclError axclrtEngineExecute(uint64_t, uint64_t, uint32_t, void*);
