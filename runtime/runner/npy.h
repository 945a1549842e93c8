/* NumPy's .npy format. These need nothing else from the runner, so a fuzzer can link them alone. */
#ifndef CROSSDEPLOY_RUNNER_NPY_H_
#define CROSSDEPLOY_RUNNER_NPY_H_

#include <stdbool.h>
#include <stdio.h>

#include "crossdeploy.h"

typedef struct {
  char text[512];
} Text;

enum { kMaxRank = 64 }; /* NumPy's own limit */

typedef struct {
  char descr[32]; /* such as "<f4": byte order, kind, size */
  bool fortran_order;
  size_t rank;
  int64_t shape[kMaxRank];
} NpyHeader;

/* Such as "float32 (1, 3, 224, 224)". */
Text npy_describe(const cd_tensor_info* tensor);

/* These two return false, with what is wrong in `problem`, if they cannot read their part. */
bool npy_read_header(FILE* file, NpyHeader* header, Text* problem);

/* The array must have the type and shape of `tensor`. It comes in row-major order and this CPU's
 * byte order. */
bool npy_read_data(FILE* file, const NpyHeader* header, const cd_tensor_info* tensor, void* data,
                   Text* problem);

/* Returns false, with errno set, if the file was not written. */
bool npy_write(FILE* file, const cd_tensor_info* tensor, const void* data);

#endif /* CROSSDEPLOY_RUNNER_NPY_H_ */
