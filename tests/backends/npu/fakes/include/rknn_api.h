#include <stdint.h>

enum {
  RKNN_SUCC = 0,
  RKNN_ERR_MALLOC_FAIL = -4,
  RKNN_ERR_MODEL_INVALID = -6,
  RKNN_ERR_DEVICE_UNMATCH = -10,
  RKNN_ERR_TARGET_PLATFORM_UNMATCH = -13
};
typedef uint64_t rknn_context;
typedef enum { RKNN_NPU_CORE_0_1 = 3, RKNN_NPU_CORE_0_1_2 = 7 } rknn_core_mask;
typedef enum {
  RKNN_QUERY_IN_OUT_NUM,
  RKNN_QUERY_INPUT_ATTR,
  RKNN_QUERY_OUTPUT_ATTR
} rknn_query_cmd;
typedef enum {
  RKNN_TENSOR_FLOAT32,
  RKNN_TENSOR_INT8,
  RKNN_TENSOR_UINT8,
  RKNN_TENSOR_INT16,
  RKNN_TENSOR_INT32,
  RKNN_TENSOR_INT64,
  RKNN_TENSOR_BOOL
} rknn_tensor_type;
enum { RKNN_TENSOR_NCHW, RKNN_TENSOR_NHWC };
typedef struct {
  uint32_t n_input, n_output;
} rknn_input_output_num;
typedef struct {
  uint32_t index, n_elems;
  int fmt;
} rknn_tensor_attr;
typedef struct {
  uint32_t index, size;
  void* buf;
  int type, fmt;
} rknn_input;
typedef struct {
  uint32_t index, size;
  void* buf;
  int want_float, is_prealloc;
} rknn_output;

int rknn_init(rknn_context*, void*, uint32_t, uint32_t, void*);
int rknn_set_core_mask(rknn_context, rknn_core_mask);
int rknn_query(rknn_context, rknn_query_cmd, void*, uint32_t);
int rknn_inputs_set(rknn_context, uint32_t, rknn_input*);
int rknn_run(rknn_context, void*);
int rknn_outputs_get(rknn_context, uint32_t, rknn_output*, void*);
int rknn_outputs_release(rknn_context, uint32_t, rknn_output*);
int rknn_destroy(rknn_context);
