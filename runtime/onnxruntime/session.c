#include "session.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char* name;
  ONNXTensorElementDataType type;
} kTypes[] = {
    {"float32", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {"float16", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {"float64", ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {"int8", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {"uint8", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {"int16", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {"uint16", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {"int32", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {"uint32", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {"int64", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {"uint64", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {"bool", ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
};

static ONNXTensorElementDataType TypeOf(const cd_tensor_info* info) {
  for (size_t i = 0; i < sizeof kTypes / sizeof *kTypes; ++i) {
    if (strcmp(kTypes[i].name, info->dtype) == 0) return kTypes[i].type;
  }
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

static cd_status Report(const OrtApi* api, const cd_engine_model* model, cd_status status,
                        OrtStatus* failure) {
  if (failure == NULL) return CD_OK;
  cd_engine_fail(model, status, "ONNX Runtime says: %s", api->GetErrorMessage(failure));
  api->ReleaseStatus(failure);
  return status;
}

static OrtStatus* Prepare(cd_ort_session* session) {
  const OrtApi* api = session->api;
  CD_ORT_TRY(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "crossdeploy", &session->environment));
  CD_ORT_TRY(api->CreateSessionOptions(&session->settings));
  /* As when it was compiled: TIDL's artifacts number the nodes of the optimised graph. */
  return api->SetSessionGraphOptimizationLevel(session->settings, ORT_DISABLE_ALL);
}

static OrtStatus* Start(cd_ort_session* session, const cd_engine_model* model) {
  const OrtApi* api = session->api;
  char file[PATH_MAX + sizeof "/model.onnx"];
  snprintf(file, sizeof file, "%s/model.onnx", model->path);
  CD_ORT_TRY(api->CreateSession(session->environment, file, session->settings, &session->session));
  CD_ORT_TRY(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &session->memory));
  for (size_t i = 0; i < model->input_count; ++i) {
    const cd_tensor_info* info = &model->inputs[i];
    session->names[i] = info->name;
    CD_ORT_TRY(api->CreateTensorWithDataAsOrtValue(session->memory, model->input_data[i],
                                                   info->size, info->shape, info->rank,
                                                   TypeOf(info), &session->values[i]));
    ++session->count;
  }
  for (size_t i = 0; i < model->output_count; ++i) {
    session->names[model->input_count + i] = model->outputs[i].name;
  }
  return NULL;
}

cd_status cd_ort_open(cd_ort_session* session, const cd_engine_model* model,
                      OrtStatus* (*configure)(cd_ort_session*, const cd_engine_model*)) {
  session->api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (session->api == NULL) {
    return cd_engine_fail(model, CD_ERROR_UNSUPPORTED,
                          "ONNX Runtime %s is older than the headers that this was built with",
                          OrtGetApiBase()->GetVersionString());
  }
  session->names = calloc(model->input_count + model->output_count, sizeof *session->names);
  session->values = calloc(model->input_count + model->output_count, sizeof *session->values);
  if (!session->names || !session->values) {
    return cd_engine_fail(model, CD_ERROR_MEMORY, "out of memory");
  }
  OrtStatus* failure = Prepare(session);
  if (failure == NULL) failure = configure(session, model);
  if (failure == NULL) failure = Start(session, model);
  return Report(session->api, model, CD_ERROR_LOAD, failure);
}

/* Leaves `data` null unless the value has the output's type and number of elements. */
static OrtStatus* DataOf(const OrtApi* api, OrtValue* value, const cd_tensor_info* info,
                         void** data) {
  OrtTensorTypeAndShapeInfo* found;
  ONNXTensorElementDataType type;
  size_t count;
  CD_ORT_TRY(api->GetTensorTypeAndShape(value, &found));
  OrtStatus* status = api->GetTensorShapeElementCount(found, &count);
  if (status == NULL) status = api->GetTensorElementType(found, &type);
  api->ReleaseTensorTypeAndShapeInfo(found);
  if (status != NULL || type != TypeOf(info) || count != info->size / info->element_size) {
    return status;
  }
  return api->GetTensorMutableData(value, data);
}

static cd_status Deliver(const OrtApi* api, const cd_engine_model* model, size_t index,
                         OrtValue* value) {
  const cd_tensor_info* info = &model->outputs[index];
  void* data = NULL;
  const cd_status status = Report(api, model, CD_ERROR_RUN, DataOf(api, value, info, &data));
  if (status != CD_OK || info->size == 0) return status;
  if (data == NULL) return cd_engine_misfit(model, info->name);
  memcpy(model->output_data[index], data, info->size);
  return CD_OK;
}

/* The runtime allocates the outputs, since TIDL gives them shapes of its own. */
cd_status cd_ort_run(void* memory, const cd_engine_model* model) {
  cd_ort_session* session = memory;
  const OrtApi* api = session->api;
  const size_t inputs = model->input_count;
  OrtValue** outputs = session->values + inputs;
  cd_status status = Report(
      api, model, CD_ERROR_RUN,
      api->Run(session->session, NULL, session->names, (const OrtValue* const*)session->values,
               inputs, session->names + inputs, model->output_count, outputs));
  for (size_t i = 0; i < model->output_count; ++i) {
    if (status == CD_OK) status = Deliver(api, model, i, outputs[i]);
    if (outputs[i]) api->ReleaseValue(outputs[i]);
    outputs[i] = NULL;
  }
  return status;
}

void cd_ort_close(void* memory) {
  cd_ort_session* session = memory;
  const OrtApi* api = session->api;
  for (size_t i = 0; i < session->count; ++i) api->ReleaseValue(session->values[i]);
  if (session->memory) api->ReleaseMemoryInfo(session->memory);
  if (session->session) api->ReleaseSession(session->session);
  if (session->settings) api->ReleaseSessionOptions(session->settings);
  if (session->environment) api->ReleaseEnv(session->environment);
  free(session->names);
  free(session->values);
}
