#include <stdio.h>

#include "tidl_provider_factory.h"
#include "twice.h"

static int level, has_provider;

static void* Take(void** handle, void* value) { return *handle = value, ++held, NULL; }
static void Release(void* handle) { --held; }
static const char* Message(void* status) { return status; }
static void* CreateEnv(int logging, const char* name, void** out) { return Take(out, &held); }
static void* CreateOptions(void** out) { return Take(out, &held); }
static void* CreateMemory(int allocator, int kind, void** out) { return Take(out, &held); }
static void* SetLevel(void* options, int value) { return level = value, NULL; }

static void* CreateSession(void* environment, const char* path, void* options, void** out) {
  assert(level == ORT_DISABLE_ALL && has_provider && access(path, R_OK) == 0);
  return Absent() ? (++held, "no C7x answers") : Take(out, &held);
}

static void* CreateTensor(void* memory, void* data, size_t size, const int64_t* shape, size_t rank,
                          int type, void** out) {
  assert(size == kBytes && rank == 4 && shape[1] == kChannels &&
         type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  return Take(out, data);
}

static void* Run(void* session, void* options, const char** input_names, const void* const* inputs,
                 size_t input_count, const char** output_names, size_t output_count,
                 void** outputs) {
  assert(input_count == 1 && output_count == 2);
  assert(*input_names[0] == 'x' && *output_names[0] == 'y' && *output_names[1] == 'z');
  /* TIDL asks for outputs of its own shapes: six axes, or with this variable, no leading ones. */
  if (!getenv("TIDL_RT_ONNX_VARDIM")) return ++held, "a node on Arm got a tensor of six axes";
  if (outputs[0] || outputs[1]) return ++held, "an output's shape is not the one that TIDL gives";
  static float results[2][kElements];
  Compute(inputs[0], results[0], results[1]);
  return Take(&outputs[0], results[0]), Take(&outputs[1], results[1]);
}

static void* Describe(const void* value, void** out) { return Take(out, &held); }
static void* Data(void* value, void** out) { return *out = value, NULL; }

static void* Count(const void* description, size_t* out) {
  return *out = kElements - (getenv("FAKE_SHORT_OUTPUT") != NULL), NULL;
}

static void* Type(const void* description, ONNXTensorElementDataType* out) {
  return *out = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, NULL;
}

static const OrtApi* GetApi(uint32_t version) {
  static const OrtApi api = {Message,      CreateEnv,    CreateOptions, SetLevel, CreateSession,
                             CreateMemory, CreateTensor, Run,           Describe, Count,
                             Type,         Data,         Release,       Release,  Release,
                             Release,      Release,      Release,       Release};
  return &api;
}

const OrtApiBase* OrtGetApiBase(void) {
  static const OrtApiBase base = {GetApi, NULL};
  return &base;
}

OrtStatus* OrtSessionsOptionsSetDefault_Tidl(c_api_tidl_options* options) { return NULL; }

OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tidl(void* settings,
                                                         c_api_tidl_options* options) {
  char file[600];
  snprintf(file, sizeof file, "%s/subgraph_0_tidl_net.bin", options->artifacts_folder);
  has_provider = access(file, R_OK) == 0;
  return NULL;
}
