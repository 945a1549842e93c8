/* Joins the three functions that another package's back end writes to the runtime's own table. */
#include <stdio.h>

#include "engine_table.h"

/* Hidden, so that two models in one process never call each other's. */
#pragma GCC visibility push(hidden)
const char* cd_backend_open(void** state);
const char* cd_backend_run(void* state, const void* const* inputs, void* const* outputs);
void cd_backend_close(void* state);
#pragma GCC visibility pop

typedef struct {
  void* own;
  int is_open;
} State;

static cd_status outcome(const char* error, const cd_engine_model* model, cd_status failure) {
  if (error == NULL) return CD_OK;
  snprintf(model->error, CD_ENGINE_ERROR_SIZE, "%s", error);
  return failure;
}

static cd_status open_model(void* memory, const cd_engine_model* model) {
  State* state = memory;
  const char* error = cd_backend_open(&state->own);
  state->is_open = error == NULL;
  return outcome(error, model, CD_ERROR_LOAD);
}

static cd_status run_model(void* memory, const cd_engine_model* model) {
  const void* const* inputs = (const void* const*)model->input_data;
  const char* error = cd_backend_run(((State*)memory)->own, inputs, model->output_data);
  return outcome(error, model, CD_ERROR_RUN);
}

static void close_model(void* memory) {
  const State* state = memory;
  if (state->is_open) cd_backend_close(state->own);
}

CD_API const cd_engine_table cd_engine = {sizeof(State), open_model, run_model, close_model};
