/* Runs a .rknn file through Rockchip's librknnrt.so. */
#include <rknn_api.h>
#include <stdlib.h>
#include <string.h>

#include "../npu/failure.h"

extern const int cd_rknn_cores;

typedef struct {
  int opened;
  rknn_context context;
  size_t input_count;
  rknn_input* inputs;
  void** reordered; /* a buffer for each input that must go as NHWC, else NULL */
  rknn_output* outputs;
} State;

static const struct {
  const char* name;
  rknn_tensor_type type;
} kTypes[] = {{"float32", RKNN_TENSOR_FLOAT32}, {"int8", RKNN_TENSOR_INT8},
              {"uint8", RKNN_TENSOR_UINT8},     {"int16", RKNN_TENSOR_INT16},
              {"int32", RKNN_TENSOR_INT32},     {"int64", RKNN_TENSOR_INT64},
              {"bool", RKNN_TENSOR_BOOL}};

static cd_status Refused(const cd_engine_model* model, int code) {
  const char* cause = "the board needs Rockchip's rknpu driver, and this user access to it";
  if (code == RKNN_ERR_MODEL_INVALID) {
    cause = "the file is damaged, or librknnrt.so is older than the toolkit that made it";
  } else if (code == RKNN_ERR_DEVICE_UNMATCH) {
    cause = "librknnrt.so does not fit the kernel's driver; update the older of them";
  } else if (code == RKNN_ERR_TARGET_PLATFORM_UNMATCH) {
    cause = "it was compiled for another chip; correct 'backends.rknn.chip'";
  } else if (code == RKNN_ERR_MALLOC_FAIL) {
    return cd_engine_fail(model, CD_ERROR_MEMORY, "the NPU is out of memory");
  }
  return cd_engine_fail(model, CD_ERROR_UNSUPPORTED, "rknn_init returned %d: %s", code, cause);
}

/* The toolkit keeps the order of the ONNX file's inputs and outputs. */
static int Fits(State* state, rknn_query_cmd query, uint32_t index, const cd_tensor_info* info,
                rknn_tensor_attr* found) {
  *found = (rknn_tensor_attr){.index = index};
  return rknn_query(state->context, query, found, sizeof *found) == RKNN_SUCC &&
         found->n_elems == info->size / info->element_size;
}

static cd_status DescribeInput(State* state, const cd_engine_model* model, uint32_t index) {
  const cd_tensor_info* info = &model->inputs[index];
  rknn_tensor_attr found;
  size_t type = 0;
  const size_t types = sizeof kTypes / sizeof *kTypes;
  while (type < types && strcmp(kTypes[type].name, info->dtype) != 0) ++type;
  if (type == types || !Fits(state, RKNN_QUERY_INPUT_ATTR, index, info, &found)) {
    return cd_engine_misfit(model, info->name);
  }
  /* The runtime converts types, but not layouts: it wants four axes with the second one last. */
  const int reordered = found.fmt == RKNN_TENSOR_NHWC && info->rank == 4;
  if (reordered) state->reordered[index] = malloc(info->size);
  state->input_count = index + 1;
  state->inputs[index] = (rknn_input){
      .index = index,
      .buf = reordered ? state->reordered[index] : model->input_data[index],
      .size = (uint32_t)info->size,
      .type = kTypes[type].type,
      .fmt = found.fmt,
  };
  return state->inputs[index].buf ? CD_OK : cd_engine_fail(model, CD_ERROR_MEMORY, "out of memory");
}

static cd_status Open(void* memory, const cd_engine_model* model) {
  State* state = memory;
  /* With a size of 0, it takes a path. */
  const int code = rknn_init(&state->context, (void*)model->path, 0, 0, NULL);
  if (code != RKNN_SUCC) return Refused(model, code);
  state->opened = 1;
  /* Left alone, the driver gives each run one core that is idle. */
  const rknn_core_mask mask = cd_rknn_cores == 2 ? RKNN_NPU_CORE_0_1 : RKNN_NPU_CORE_0_1_2;
  if (cd_rknn_cores > 1 && rknn_set_core_mask(state->context, mask) != RKNN_SUCC) {
    return cd_engine_fail(model, CD_ERROR_UNSUPPORTED,
                          "this NPU cannot give a model %d cores; correct 'backends.rknn.cores'",
                          cd_rknn_cores);
  }

  rknn_input_output_num counts = {0};
  rknn_query(state->context, RKNN_QUERY_IN_OUT_NUM, &counts, sizeof counts);
  if (counts.n_input != model->input_count || counts.n_output != model->output_count) {
    return cd_engine_misfit(model, "the number of inputs or outputs");
  }
  state->inputs = calloc(counts.n_input, sizeof *state->inputs);
  state->outputs = calloc(counts.n_output, sizeof *state->outputs);
  state->reordered = calloc(counts.n_input, sizeof *state->reordered);
  if (!state->inputs || !state->outputs || !state->reordered) {
    return cd_engine_fail(model, CD_ERROR_MEMORY, "out of memory");
  }
  for (uint32_t i = 0; i < counts.n_input; ++i) {
    const cd_status status = DescribeInput(state, model, i);
    if (status != CD_OK) return status;
  }
  for (uint32_t i = 0; i < counts.n_output; ++i) {
    rknn_tensor_attr found;
    if (!Fits(state, RKNN_QUERY_OUTPUT_ATTR, i, &model->outputs[i], &found)) {
      return cd_engine_misfit(model, model->outputs[i].name);
    }
  }
  return CD_OK;
}

static inline void Interleave(char* to, const char* from, const int64_t* shape, size_t width) {
  const size_t channels = (size_t)shape[1], pixels = (size_t)(shape[2] * shape[3]);
  for (int64_t image = 0; image < shape[0]; ++image, from += channels * pixels * width) {
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      for (size_t channel = 0; channel < channels; ++channel, to += width) {
        memcpy(to, from + (channel * pixels + pixel) * width, width);
      }
    }
  }
}

static cd_status Run(void* memory, const cd_engine_model* model) {
  State* state = memory;
  for (size_t i = 0; i < model->input_count; ++i) {
    const cd_tensor_info* info = &model->inputs[i];
    if (!state->reordered[i]) continue;
    /* With a constant width, the copy of each element becomes one move. */
    if (info->element_size == sizeof(float)) {
      Interleave(state->reordered[i], model->input_data[i], info->shape, sizeof(float));
    } else {
      Interleave(state->reordered[i], model->input_data[i], info->shape, info->element_size);
    }
  }
  const uint32_t outputs = (uint32_t)model->output_count;
  for (uint32_t i = 0; i < outputs; ++i) {
    state->outputs[i] = (rknn_output){.want_float = 1,
                                      .is_prealloc = 1,
                                      .index = i,
                                      .buf = model->output_data[i],
                                      .size = (uint32_t)model->outputs[i].size};
  }
  int code = rknn_inputs_set(state->context, (uint32_t)model->input_count, state->inputs);
  if (code < 0) return cd_engine_fail(model, CD_ERROR_RUN, "rknn_inputs_set returned %d", code);
  code = rknn_run(state->context, NULL);
  if (code < 0) return cd_engine_fail(model, CD_ERROR_RUN, "rknn_run returned %d", code);
  code = rknn_outputs_get(state->context, outputs, state->outputs, NULL);
  if (code < 0) return cd_engine_fail(model, CD_ERROR_RUN, "rknn_outputs_get returned %d", code);
  rknn_outputs_release(state->context, outputs, state->outputs);
  return CD_OK;
}

static void Close(void* memory) {
  State* state = memory;
  if (state->opened) rknn_destroy(state->context);
  for (size_t i = 0; i < state->input_count; ++i) free(state->reordered[i]);
  free(state->reordered);
  free(state->inputs);
  free(state->outputs);
}

CD_API const cd_engine_table cd_engine = {sizeof(State), Open, Run, Close};
