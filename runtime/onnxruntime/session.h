/* A session of ONNX Runtime, through which TI's and Qualcomm's accelerators are reached. */
#ifndef CROSSDEPLOY_ONNXRUNTIME_SESSION_H_
#define CROSSDEPLOY_ONNXRUNTIME_SESSION_H_

#include <onnxruntime_c_api.h>

#include "../npu/failure.h"

/* It is the first member of an engine's state, so that the last two functions fit its table. */
typedef struct {
  const OrtApi* api;
  OrtEnv* environment;
  OrtSessionOptions* settings;
  OrtSession* session;
  OrtMemoryInfo* memory;
  size_t count;
  const char** names; /* of the inputs, then of the outputs */
  OrtValue** values;  /* likewise; the inputs are views of the model's buffers */
} cd_ort_session;

#define CD_ORT_TRY(call)                 \
  do {                                   \
    OrtStatus* failure = (call);         \
    if (failure != NULL) return failure; \
  } while (0)

/* Opens model.onnx in the model's folder. `configure` adds the vendor's provider to `settings`. */
cd_status cd_ort_open(cd_ort_session* session, const cd_engine_model* model,
                      OrtStatus* (*configure)(cd_ort_session*, const cd_engine_model*));
cd_status cd_ort_run(void* session, const cd_engine_model* model);
void cd_ort_close(void* session);

#endif /* CROSSDEPLOY_ONNXRUNTIME_SESSION_H_ */
