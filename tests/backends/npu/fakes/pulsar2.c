#include "axcl.h"
#include "twice.h"

enum { kCard = 3 };
static float card[3][kElements];
static int buffers;
static uintptr_t input, outputs[2];

/* Each thing is taken after those before it, and given back before them. */
static axclError Take(int place) { return assert(held == place), ++held, 0; }
static axclError Give(int place) { return assert(held == place + 1), --held, 0; }
/* An address on the card is no pointer here. */
static float* OnCard(uintptr_t address) { return assert(address - 1 < 3), card[address - 1]; }

/* Once for each process, even if this library is unloaded in between. */
axclError axclInit(const char* settings) {
  if (getenv("FAKE_AXCL_STARTED")) return 1;
  return setenv("FAKE_AXCL_STARTED", "1", 1), Take(0);
}
axclError axclFinalize(void) { return Give(0); }
axclError axclrtGetDeviceList(axclrtDeviceList* list) {
  return *list = (axclrtDeviceList){!Absent(), {kCard}}, 0;
}
axclError axclrtSetDevice(int32_t id) { return assert(id == kCard), Take(1); }
axclError axclrtResetDevice(int32_t id) { return Give(1); }
axclError axclrtCreateContext(axclrtContext* context, int32_t id) {
  return *context = card, Take(2);
}
axclError axclrtSetCurrentContext(axclrtContext context) { return context != card; }
axclError axclrtDestroyContext(axclrtContext context) { return Give(2); }
axclError axclrtEngineInit(int kind) { return Take(3); }
axclError axclrtEngineFinalize(void) { return Give(3); }
axclError axclrtEngineLoadFromFile(const char* path, uint64_t* id) {
  return access(path, R_OK) || Take(4);
}
axclError axclrtEngineUnload(uint64_t id) { return assert(buffers == 0), Give(4); }
axclError axclrtEngineCreateContext(uint64_t id, uint64_t* context) { return *context = 7, 0; }
axclError axclrtEngineGetIOInfo(uint64_t id, axclrtEngineIOInfo* info) {
  return *info = card, Take(5);
}
axclError axclrtEngineDestroyIOInfo(void* info) { return Give(5); }
axclError axclrtEngineCreateIO(void* info, axclrtEngineIO* io) { return *io = card, Take(6); }
axclError axclrtEngineDestroyIO(void* io) { return Give(6); }
axclError axclrtMalloc(void** address, size_t size, int policy) {
  return *address = (void*)(uintptr_t)++buffers, 0;
}
axclError axclrtFree(void* address) { return --buffers, 0; }
int32_t axclrtEngineGetInputIndexByName(void* info, const char* name) {
  return strcmp(name, "x") ? -1 : 0;
}
/* The other way round from the ONNX file's. */
int32_t axclrtEngineGetOutputIndexByName(void* info, const char* name) {
  return strcmp(name, "y") == 0;
}
uint64_t axclrtEngineGetInputSizeByIndex(void* info, uint32_t group, uint32_t i) { return kBytes; }
uint64_t axclrtEngineGetOutputSizeByIndex(void* info, uint32_t group, uint32_t i) { return kBytes; }

axclError axclrtEngineSetInputBufferByIndex(void* io, uint32_t i, const void* at, uint64_t size) {
  return input = (uintptr_t)at, 0;
}

axclError axclrtEngineSetOutputBufferByIndex(void* io, uint32_t i, const void* at, uint64_t size) {
  return outputs[i] = (uintptr_t)at, 0;
}

axclError axclrtMemcpy(void* to, const void* from, size_t size, int kind) {
  const int inward = kind == AXCL_MEMCPY_HOST_TO_DEVICE;
  memcpy(inward ? OnCard((uintptr_t)to) : to, inward ? from : OnCard((uintptr_t)from), size);
  return 0;
}

axclError axclrtEngineExecute(uint64_t id, uint64_t context, uint32_t group, void* io) {
  Compute(OnCard(input), OnCard(outputs[1]), OnCard(outputs[0]));
  return context != 7;
}
