#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
  ORT_API_VERSION = 15,
  ORT_LOGGING_LEVEL_ERROR,
  ORT_DISABLE_ALL,
  OrtArenaAllocator,
  OrtMemTypeDefault
};
#define TYPE(name) ONNX_TENSOR_ELEMENT_DATA_TYPE_##name
typedef enum {
  TYPE(UNDEFINED),
  TYPE(FLOAT),
  TYPE(FLOAT16),
  TYPE(DOUBLE),
  TYPE(INT8),
  TYPE(UINT8),
  TYPE(INT16),
  TYPE(UINT16),
  TYPE(INT32),
  TYPE(UINT32),
  TYPE(INT64),
  TYPE(UINT64),
  TYPE(BOOL)
} ONNXTensorElementDataType;
#undef TYPE
typedef void OrtStatus, OrtEnv, OrtSessionOptions, OrtSession, OrtMemoryInfo, OrtValue,
    OrtTensorTypeAndShapeInfo;

typedef struct {
  const char* (*GetErrorMessage)(void*);
  void* (*CreateEnv)(int, const char*, void**);
  void* (*CreateSessionOptions)(void**);
  void* (*SetSessionGraphOptimizationLevel)(void*, int);
  void* (*CreateSession)(void*, const char*, void*, void**);
  void* (*CreateCpuMemoryInfo)(int, int, void**);
  void* (*CreateTensorWithDataAsOrtValue)(void*, void*, size_t, const int64_t*, size_t, int,
                                          void**);
  void* (*Run)(void*, void*, const char**, const void* const*, size_t, const char**, size_t,
               void**);
  void* (*GetTensorTypeAndShape)(const void*, void**);
  void* (*GetTensorShapeElementCount)(const void*, size_t*);
  void* (*GetTensorElementType)(const void*, ONNXTensorElementDataType*);
  void* (*GetTensorMutableData)(void*, void**);
  void (*ReleaseTensorTypeAndShapeInfo)(void*);
  void (*ReleaseStatus)(void*), (*ReleaseEnv)(void*), (*ReleaseSessionOptions)(void*),
      (*ReleaseSession)(void*), (*ReleaseMemoryInfo)(void*), (*ReleaseValue)(void*);
} OrtApi;

typedef struct {
  const OrtApi* (*GetApi)(uint32_t);
  const char* (*GetVersionString)(void);
} OrtApiBase;

const OrtApiBase* OrtGetApiBase(void);
