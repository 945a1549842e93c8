/* Runs an .axmodel file on the first of AXERA's PCIe cards, through AXCL. */
#include <axcl.h>
#include <pthread.h>
#include <stdlib.h>

#include "../npu/failure.h"

typedef struct {
  int uses_card;
  int loaded;
  axclrtContext thread_context; /* AXCL's calls go to the context that their thread has set */
  uint64_t model;
  uint64_t model_context;
  axclrtEngineIOInfo description;
  axclrtEngineIO buffers;
  size_t count;
  void** on_card; /* the inputs, then the outputs */
} State;

/* The card is set up once for all the open models, and AXCL itself only once in a process. */
static pthread_mutex_t card_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
  int users;
  enum { kNothing, kLibrary, kDevice, kEngine } ready;
  int32_t id;
} card;

#define TRY(status, function, ...)                                                     \
  do {                                                                                 \
    const axclError code = function(__VA_ARGS__);                                      \
    if (code != 0) {                                                                   \
      return cd_engine_fail(model, status, #function " returned %#x", (unsigned)code); \
    }                                                                                  \
  } while (0)

static void Finalize(void) {
  if (card.users == 0) axclFinalize();
}

static cd_status UseCard(State* state, const cd_engine_model* model) {
  ++card.users;
  state->uses_card = 1;
  if (card.ready < kLibrary) {
    TRY(CD_ERROR_UNSUPPORTED, axclInit, NULL);
    card.ready = kLibrary;
    atexit(Finalize);
  }
  if (card.ready < kDevice) {
    axclrtDeviceList list = {0};
    if (axclrtGetDeviceList(&list) != 0 || list.num == 0) {
      return cd_engine_fail(model, CD_ERROR_UNSUPPORTED,
                            "AXCL finds no card; check that axcl-smi lists one");
    }
    card.id = list.devices[0];
    TRY(CD_ERROR_UNSUPPORTED, axclrtSetDevice, card.id);
    card.ready = kDevice;
  }
  TRY(CD_ERROR_UNSUPPORTED, axclrtCreateContext, &state->thread_context, card.id);
  if (card.ready < kEngine) {
    TRY(CD_ERROR_UNSUPPORTED, axclrtEngineInit, AXCL_VNPU_DISABLE);
    card.ready = kEngine;
  }
  return CD_OK;
}

static void LeaveCard(State* state) {
  const int last = --card.users == 0;
  if (last && card.ready >= kEngine) axclrtEngineFinalize();
  if (state->thread_context) axclrtDestroyContext(state->thread_context);
  if (last && card.ready >= kDevice) axclrtResetDevice(card.id);
  if (last && card.ready >= kLibrary) card.ready = kLibrary;
}

/* By name, since the compiler does not promise to keep the order. */
static cd_status AddBuffer(State* state, const cd_engine_model* model, const cd_tensor_info* info,
                           int is_input) {
  const int32_t index =
      (is_input ? axclrtEngineGetInputIndexByName : axclrtEngineGetOutputIndexByName)(
          state->description, info->name);
  if (index < 0 || (is_input ? axclrtEngineGetInputSizeByIndex : axclrtEngineGetOutputSizeByIndex)(
                       state->description, 0, (uint32_t)index) != info->size) {
    return cd_engine_misfit(model, info->name);
  }
  TRY(CD_ERROR_MEMORY, axclrtMalloc, &state->on_card[state->count], info->size,
      AXCL_MEM_MALLOC_NORMAL_ONLY);
  const void* buffer = state->on_card[state->count++];
  if (is_input) {
    TRY(CD_ERROR_LOAD, axclrtEngineSetInputBufferByIndex, state->buffers, (uint32_t)index, buffer,
        info->size);
  } else {
    TRY(CD_ERROR_LOAD, axclrtEngineSetOutputBufferByIndex, state->buffers, (uint32_t)index, buffer,
        info->size);
  }
  return CD_OK;
}

static cd_status Open(void* memory, const cd_engine_model* model) {
  State* state = memory;
  state->on_card = calloc(model->input_count + model->output_count, sizeof *state->on_card);
  if (!state->on_card) return cd_engine_fail(model, CD_ERROR_MEMORY, "out of memory");
  pthread_mutex_lock(&card_mutex);
  cd_status status = UseCard(state, model);
  pthread_mutex_unlock(&card_mutex);
  if (status != CD_OK) return status;

  TRY(CD_ERROR_LOAD, axclrtEngineLoadFromFile, model->path, &state->model);
  state->loaded = 1;
  TRY(CD_ERROR_LOAD, axclrtEngineCreateContext, state->model, &state->model_context);
  TRY(CD_ERROR_LOAD, axclrtEngineGetIOInfo, state->model, &state->description);
  TRY(CD_ERROR_LOAD, axclrtEngineCreateIO, state->description, &state->buffers);
  for (size_t i = 0; status == CD_OK && i < model->input_count; ++i) {
    status = AddBuffer(state, model, &model->inputs[i], 1);
  }
  for (size_t i = 0; status == CD_OK && i < model->output_count; ++i) {
    status = AddBuffer(state, model, &model->outputs[i], 0);
  }
  return status;
}

static cd_status Run(void* memory, const cd_engine_model* model) {
  State* state = memory;
  TRY(CD_ERROR_RUN, axclrtSetCurrentContext, state->thread_context);
  for (size_t i = 0; i < model->input_count; ++i) {
    TRY(CD_ERROR_RUN, axclrtMemcpy, state->on_card[i], model->input_data[i], model->inputs[i].size,
        AXCL_MEMCPY_HOST_TO_DEVICE);
  }
  TRY(CD_ERROR_RUN, axclrtEngineExecute, state->model, state->model_context, 0, state->buffers);
  for (size_t i = 0; i < model->output_count; ++i) {
    TRY(CD_ERROR_RUN, axclrtMemcpy, model->output_data[i], state->on_card[model->input_count + i],
        model->outputs[i].size, AXCL_MEMCPY_DEVICE_TO_HOST);
  }
  return CD_OK;
}

static void Close(void* memory) {
  State* state = memory;
  if (state->thread_context) axclrtSetCurrentContext(state->thread_context);
  for (size_t i = 0; i < state->count; ++i) axclrtFree(state->on_card[i]);
  free(state->on_card);
  if (state->buffers) axclrtEngineDestroyIO(state->buffers);
  if (state->description) axclrtEngineDestroyIOInfo(state->description);
  if (state->loaded) axclrtEngineUnload(state->model);
  pthread_mutex_lock(&card_mutex);
  if (state->uses_card) LeaveCard(state);
  pthread_mutex_unlock(&card_mutex);
}

CD_API const cd_engine_table cd_engine = {sizeof(State), Open, Run, Close};
