/* crossdeploy's C API: open a compiled model, set its inputs, run it, read its outputs.
 *
 * - Link with -ltvm_runtime. The header serves C99 and later, and C++.
 * - Buffers belong to the caller. The library keeps a pointer only to those that are bound.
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
#define CD_API_VERSION 3

/* The address of a bound buffer is a multiple of this. */
#define CD_ALIGNMENT 64

/* The most pixels that a frame may have on a side. */
#define CD_MAX_IMAGE_SIDE 32768

#define CD_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* CD_OK or one of the errors below. Treat any other value as an error too. */
typedef int cd_status;
enum {
  CD_OK = 0,
  CD_ERROR_ARGUMENT = 1,    /* a null pointer, an index out of range, or a wrong size or shape */
  CD_ERROR_LOAD = 2,        /* the file is missing, damaged, or not a model */
  CD_ERROR_UNSUPPORTED = 3, /* this CPU, GPU or version of the library cannot run the model */
  CD_ERROR_STATE = 4,       /* an input is not set, an output is not ready, or the state is full */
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

/* The sizes that an input's axis may have: min, min + step, ... max, or else those in `values`. */
typedef struct cd_axis_info {
  const char* name; /* of the dimension, or "" if the size is fixed */
  int64_t min;
  int64_t max;
  int64_t step;
  int64_t typical;    /* the size that it starts at */
  size_t value_count; /* 0 unless the model file lists the sizes */
  const int64_t* values;
} cd_axis_info;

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

/* How a frame's pixels are stored. Every sample is one byte. */
typedef int cd_pixel_format;
enum {
  CD_PIXEL_RGB = 1,
  CD_PIXEL_BGR = 2,
  CD_PIXEL_RGBA = 3, /* Android's ARGB_8888 bitmaps too. Alpha is ignored. */
  CD_PIXEL_BGRA = 4,
  CD_PIXEL_GRAY = 5,
  CD_PIXEL_NV12 = 6, /* a plane of Y, then one of U and V in pairs, at half the width and height */
  CD_PIXEL_NV21 = 7, /* the same with V before U */
  CD_PIXEL_YUV420 = 8, /* planes of Y, U and V: I420, and Android's YUV_420_888 */
  CD_PIXEL_YUYV = 9,   /* one plane: Y, U, Y, V for each two pixels */
  CD_PIXEL_UYVY = 10
};

/* The matrix that turns YUV into RGB, and whether Y spans 16 to 235 (limited) or 0 to 255. */
typedef int cd_color_space;
enum {
  CD_COLOR_BT601_LIMITED = 0, /* most V4L2 cameras, and what OpenCV assumes */
  CD_COLOR_BT601_FULL = 1,    /* JPEG, and Android's cameras */
  CD_COLOR_BT709_LIMITED = 2, /* HD video */
  CD_COLOR_BT709_FULL = 3
};

typedef struct cd_plane {
  const void* data;
  size_t size;         /* bytes that may be read at `data`; the last row needs no padding */
  size_t row_stride;   /* bytes from one row to the next, or 0 if rows have no padding */
  size_t pixel_stride; /* bytes from one pixel to the next, or 0 if pixels have no padding */
} cd_plane;

/* A frame. Start from zeros, and set `struct_size` to sizeof(cd_image). Where a later plane's
 * `data` is NULL, it follows the plane before it in the same buffer. */
typedef struct cd_image {
  size_t struct_size;
  cd_pixel_format format;
  int width; /* as stored, before any rotation */
  int height;
  cd_color_space color_space; /* for the YUV formats */
  int rotation;               /* clockwise degrees that make it upright: 0, 90, 180 or 270 */
  int mirror;                 /* not 0 to swap left and right, after the rotation */
  cd_plane planes[3];
} cd_image;

/* Where the point (x, y) of the model's input lies in the frame as it is stored:
 * (xx * x + xy * y + x0, yx * x + yy * y + y0). Both count pixels from the top left corner, so
 * the centre of the first pixel is (0.5, 0.5). */
typedef struct cd_image_mapping {
  double xx, xy, x0;
  double yx, yy, y0;
} cd_image_mapping;

/* The CD_API_VERSION that the library was built with. */
CD_API int cd_api_version(void);

/* The version in the manifest of the bundle that this library is in, or "" if there is none. */
CD_API const char* cd_bundle_version(void);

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

/* The CPU whose code it runs: the board file's `cpu`, or one of its `cpu_variants`. It is "" if an
 * NPU runs the whole model. */
CD_API const char* cd_model_cpu_variant(const cd_model* model);

/* All that the model says about itself, as a JSON object. */
CD_API const char* cd_model_describe(const cd_model* model);

/* NULL unless the model runs on a GPU. Each call updates the counts. */
CD_API const cd_gpu_info* cd_model_gpu(cd_model* model);

CD_API size_t cd_model_input_count(const cd_model* model);
CD_API size_t cd_model_output_count(const cd_model* model);

/* The tensors that it carries from run to run. They are among neither its inputs nor its outputs.
 */
CD_API size_t cd_model_state_count(const cd_model* model);

/* NULL if the index is out of range. cd_model_set_input_shape updates an input's shape and size,
 * and each successful run updates an output's. */
CD_API const cd_tensor_info* cd_model_input_info(const cd_model* model, size_t index);
CD_API const cd_tensor_info* cd_model_output_info(const cd_model* model, size_t index);

/* NULL if the index or the axis is out of range. */
CD_API const cd_axis_info* cd_model_input_axis(const cd_model* model, size_t index, size_t axis);

/* Store the index of the input or output called `name`. If there is none, they give
 * CD_ERROR_ARGUMENT, and the message lists the names. */
CD_API cd_status cd_model_input_index(const cd_model* model, const char* name, size_t* index);
CD_API cd_status cd_model_output_index(const cd_model* model, const char* name, size_t* index);

/* The names of the classes, in UTF-8, from the model file's `labels`. The count is 0 if it has
 * none. A label is NULL if the index is out of range. */
CD_API size_t cd_model_label_count(const cd_model* model);
CD_API const char* cd_model_label(const cd_model* model, size_t index);

/* How many threads a run uses, the caller's included: from 1 to 256, or 0 for the default, which
 * is the board file's count or else one for each big core. It may change between runs. */
CD_API cd_status cd_model_set_threads(cd_model* model, int count);
CD_API int cd_model_threads(const cd_model* model);

/* Restarts the model's random operators. The same seed gives the same series of runs. It starts as
 * 0, and has no effect on a model that has no such operator. */
CD_API cd_status cd_model_set_seed(cd_model* model, uint64_t seed);

/* Chooses an input's sizes, among those that the model file's `dims` allow. A new shape leaves the
 * input neither set nor bound. The shape that it has already, or a failure, changes nothing.
 * Inputs that share a dimension must agree on it by the next run, which checks that. */
CD_API cd_status cd_model_set_input_shape(cd_model* model, size_t index, const int64_t* shape,
                                          size_t rank);

/* `size` must equal the input's. The input keeps its value until it is set again. */
CD_API cd_status cd_model_set_input(cd_model* model, size_t index, const void* data, size_t size);

/* Sets an input from a frame, as the model file's `image` says: converts its colours, turns it
 * upright, fits, resizes and normalises it. `mapping` may be NULL. */
CD_API cd_status cd_model_set_image(cd_model* model, size_t index, const cd_image* image,
                                    cd_image_mapping* mapping);

/* Makes each run read an input from `data`, which the library never writes to. `size` must equal
 * the input's, and `data` must be a multiple of CD_ALIGNMENT. The binding lasts until the input is
 * set or bound again. NULL ends it, and leaves the input not set. */
CD_API cd_status cd_model_bind_input(cd_model* model, size_t index, const void* data, size_t size);

/* Makes each run leave an output at `data`, which must be a multiple of CD_ALIGNMENT and must not
 * overlap another of this model's bound buffers. `capacity` must be at least the output's size; a
 * run checks that where only a run can tell. NULL ends the binding. */
CD_API cd_status cd_model_bind_output(cd_model* model, size_t index, void* data, size_t capacity);

/* Not 0 if the latest run wrote this output straight into its bound buffer, with no copy. */
CD_API int cd_model_output_in_place(const cd_model* model, size_t index);

/* Returns when the outputs are ready. If the model file has `state`, a successful run moves that
 * on, and a failed one leaves it as it was. */
CD_API cd_status cd_model_run(cd_model* model);

/* As cd_model_run, but leaves the state and the random operators where they were. */
CD_API cd_status cd_model_peek(cd_model* model);

/* Returns the state, if the model has any, to zeros at its least size. Inputs keep their values. */
CD_API cd_status cd_model_reset(cd_model* model);

/* Copies an output of the latest run. `capacity` must be at least the output's size. */
CD_API cd_status cd_model_get_output(const cd_model* model, size_t index, void* data,
                                     size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* CROSSDEPLOY_H_ */
