/* crossdeploy's C API: open a compiled model, set its inputs, run it, read its outputs.
 *
 * - Link with -ltvm_runtime. The header serves C99 and later, and C++.
 * - Buffers belong to the caller: the library copies from and to them, and keeps no pointer.
 * - Pointers that the library returns for a model stay valid until that model is closed.
 * - A handle serves one thread at a time. Different handles may be used at the same time.
 * - No exception leaves the library. After a failure, cd_last_error() says what went wrong.
 * - Later versions only add: functions, status codes, and fields at the end of structures.
 */
#ifndef CROSSDEPLOY_H_
#define CROSSDEPLOY_H_

#include <stddef.h>
#include <stdint.h>

/* Goes up by one whenever something is added to this file. */
#define CD_API_VERSION 2

#define CD_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* CD_OK or one of the errors below. Treat any other value as an error too. */
typedef int cd_status;
enum {
  CD_OK = 0,
  CD_ERROR_ARGUMENT = 1,    /* a null pointer, an index out of range, or a wrong size */
  CD_ERROR_LOAD = 2,        /* the file is missing, damaged, or not a model */
  CD_ERROR_UNSUPPORTED = 3, /* this CPU, GPU or version of the library cannot run the model */
  CD_ERROR_STATE = 4,       /* a run before every input is set, or an output before a run */
  CD_ERROR_MEMORY = 5,      /* out of memory, or of the GPU's */
  CD_ERROR_RUN = 6          /* the model's own code failed */
};

typedef struct cd_model cd_model;

/* An input or an output. Its data is dense, in row-major order and the CPU's byte order.
 * Only the library makes these, so that fields can be added. */
typedef struct cd_tensor_info {
  const char* name;     /* as in the ONNX file */
  const char* dtype;    /* NumPy's name for the type: "float32", "int64", "bool", ... */
  size_t element_size;  /* in bytes */
  size_t rank;          /* 0 for a scalar */
  const int64_t* shape; /* -1 for a dimension that only a run can tell */
  size_t size;          /* of all the data, in bytes; 0 while a dimension is -1 */
} cd_tensor_info;

/* The GPU that a model runs on. The counts are for the whole process. */
typedef struct cd_gpu_info {
  const char* name;
  const char* driver;
  int software;        /* not 0 if it is a software renderer, which runs on the CPU */
  uint64_t memory;     /* bytes in buffers, idle ones included */
  uint64_t launches;   /* of kernels */
  uint64_t submits;    /* times that work was handed to the driver */
  uint64_t recordings; /* of Vulkan command buffers */
  uint64_t compiled;   /* programs that were not in the kernel cache */
} cd_gpu_info;

/* The CD_API_VERSION that the library was built with. */
CD_API int cd_api_version(void);

/* The message of this thread's latest failure, or "". Valid until its next failure. */
CD_API const char* cd_last_error(void);

/* The GPUs that this bundle can find, as lines for people; "" if it has no GPU back end. */
CD_API const char* cd_devices(void);

/* Opens the model at `path`, and stores its handle, or NULL, in `*model`. A name with no slash
 * that is not in the current folder is looked for as a library is, so an Android app can pass
 * "libnet.so". A model is native code: open only those that you trust. */
CD_API cd_status cd_model_open(const char* path, cd_model** model);

/* Does nothing with NULL. */
CD_API void cd_model_close(cd_model* model);

CD_API const char* cd_model_name(const cd_model* model);

/* Something that users should be told, such as that the weights are untrained, or "". */
CD_API const char* cd_model_notice(const cd_model* model);

/* All that the model says about itself, as a JSON object. */
CD_API const char* cd_model_describe(const cd_model* model);

/* NULL unless the model runs on a GPU. Each call updates the counts. */
CD_API const cd_gpu_info* cd_model_gpu(cd_model* model);

CD_API size_t cd_model_input_count(const cd_model* model);
CD_API size_t cd_model_output_count(const cd_model* model);

/* NULL if the index is out of range. Each successful run updates an output's shape and size. */
CD_API const cd_tensor_info* cd_model_input_info(const cd_model* model, size_t index);
CD_API const cd_tensor_info* cd_model_output_info(const cd_model* model, size_t index);

/* How many threads a run uses, the caller's included: from 1 to 256, or 0 for the default, which
 * is the board file's count or else one for each big core. It may change between runs. */
CD_API cd_status cd_model_set_threads(cd_model* model, int count);
CD_API int cd_model_threads(const cd_model* model);

/* `size` must equal the input's. The input keeps its value until it is set again. */
CD_API cd_status cd_model_set_input(cd_model* model, size_t index, const void* data, size_t size);

/* Returns when the outputs are ready. */
CD_API cd_status cd_model_run(cd_model* model);

/* Copies an output of the latest run. `capacity` must be at least the output's size. */
CD_API cd_status cd_model_get_output(const cd_model* model, size_t index, void* data,
                                     size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* CROSSDEPLOY_H_ */
