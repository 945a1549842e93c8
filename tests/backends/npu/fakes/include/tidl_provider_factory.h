#include "onnxruntime_c_api.h"

typedef struct {
  char artifacts_folder[512];
} c_api_tidl_options;

OrtStatus* OrtSessionsOptionsSetDefault_Tidl(c_api_tidl_options*);
OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tidl(OrtSessionOptions*, c_api_tidl_options*);
