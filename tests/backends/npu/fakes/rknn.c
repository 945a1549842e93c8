#include <stdio.h>

#include "rknn_api.h"
#include "twice.h"

const char version[] = "librknnrt version: 2.5.0 (a stand-in)";
static float x[kElements], results[2][kElements];

int rknn_init(rknn_context* context, void* path, uint32_t size, uint32_t flags, void* more) {
  assert(size == 0 && access(path, R_OK) == 0);
  if (Absent()) return -3;
  *context = ++held;
  return 0;
}

int rknn_set_core_mask(rknn_context context, rknn_core_mask mask) {
  fprintf(stderr, "core mask %d\n", mask);
  return getenv("FAKE_ONE_CORE") ? -1 : 0;
}

int rknn_query(rknn_context context, rknn_query_cmd query, void* answer, uint32_t size) {
  if (query == RKNN_QUERY_IN_OUT_NUM) {
    *(rknn_input_output_num*)answer = (rknn_input_output_num){1, 2};
  } else {
    rknn_tensor_attr* tensor = answer;
    tensor->n_elems = kElements;
    tensor->fmt = query == RKNN_QUERY_INPUT_ATTR ? RKNN_TENSOR_NHWC : RKNN_TENSOR_NCHW;
  }
  return 0;
}

int rknn_inputs_set(rknn_context context, uint32_t count, rknn_input* input) {
  assert(count == 1 && input->size == kBytes && input->type == RKNN_TENSOR_FLOAT32);
  assert(input->fmt == RKNN_TENSOR_NHWC);
  for (int i = 0; i < kElements; ++i)
    x[i % kChannels * kPixels + i / kChannels] = ((float*)input->buf)[i];
  return 0;
}

int rknn_run(rknn_context context, void* more) {
  Compute(x, results[0], results[1]);
  return 0;
}

int rknn_outputs_get(rknn_context context, uint32_t count, rknn_output* outputs, void* more) {
  for (uint32_t i = 0; i < count; ++i) {
    assert(outputs[i].want_float && outputs[i].is_prealloc && outputs[i].size == kBytes);
    memcpy(outputs[i].buf, results[outputs[i].index], kBytes);
  }
  ++held;
  return 0;
}

int rknn_outputs_release(rknn_context context, uint32_t count, rknn_output* outputs) {
  return --held, 0;
}
int rknn_destroy(rknn_context context) { return --held, 0; }
