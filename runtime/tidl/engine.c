/* Runs a folder of TIDL artifacts through TI's build of ONNX Runtime. */
#include <stdlib.h>
#include <string.h>
#include <tidl_provider_factory.h>

#include "../onnxruntime/session.h"

/* TI's header has room for a path of this size, with its terminator. */
enum { kFolderSize = 512 };

typedef struct {
  cd_ort_session session;
  c_api_tidl_options options;
} State;

static OrtStatus* AddProvider(cd_ort_session* session, const cd_engine_model* model) {
  c_api_tidl_options* options = &((State*)session)->options;
#ifdef TIDL_MAX_OPTIONS /* Later releases have keys and values in place of fields. */
  CD_ORT_TRY(OrtSessionOptionsInitialize_Tidl(options));
  CD_ORT_TRY(OrtSessionOptionsSet_Tidl(options, "artifacts_folder", model->path));
#else
  CD_ORT_TRY(OrtSessionsOptionsSetDefault_Tidl(options));
  strcpy(options->artifacts_folder, model->path);
#endif
  return OrtSessionOptionsAppendExecutionProvider_Tidl(session->settings, options);
}

static cd_status Open(void* state, const cd_engine_model* model) {
  if (strlen(model->path) >= kFolderSize) {
    return cd_engine_fail(model, CD_ERROR_LOAD, "its path is too long for TIDL; move the bundle");
  }
  /* Without it, some releases hand the nodes on Arm tensors of six axes. */
  setenv("TIDL_RT_ONNX_VARDIM", "1", 0);
  return cd_ort_open(state, model, AddProvider);
}

CD_API const cd_engine_table cd_engine = {sizeof(State), Open, cd_ort_run, cd_ort_close};
