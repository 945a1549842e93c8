#include "classes.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

static double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
  return (bits >> 15 ? -1 : 1) * (exponent == 31 ? (fraction != 0 ? NAN : INFINITY) : size);
}

/* NaN for a type that scores do not have. */
static double score_at(const char* dtype, const void* data, size_t i) {
  if (strcmp(dtype, "float32") == 0) return ((const float*)data)[i];
  if (strcmp(dtype, "float64") == 0) return ((const double*)data)[i];
  if (strcmp(dtype, "float16") == 0) return from_half(((const uint16_t*)data)[i]);
  if (strcmp(dtype, "uint8") == 0) return ((const uint8_t*)data)[i];
  if (strcmp(dtype, "int8") == 0) return ((const int8_t*)data)[i];
  return NAN;
}

static bool is_one_row(const cd_tensor_info* output, size_t count) {
  bool has_axis = false;
  for (size_t axis = 0; axis < output->rank; ++axis)
    has_axis |= output->shape[axis] == (int64_t)count;
  return count != 0 && has_axis && output->size == count * output->element_size;
}

/* Returns false if the scores have no probabilities. */
static bool make_probabilities(double* scores, size_t count) {
  double least = INFINITY, most = -INFINITY, sum = 0;
  for (size_t i = 0; i < count; ++i) {
    least = fmin(least, scores[i]);
    most = fmax(most, scores[i]);
    sum += scores[i];
  }
  if (least >= 0 && fabs(sum - 1) < 0.01) return true;
  sum = 0;
  for (size_t i = 0; i < count; ++i) sum += scores[i] = exp(scores[i] - most);
  for (size_t i = 0; i < count; ++i) scores[i] /= sum;
  return isfinite(sum);
}

size_t top_classes(const cd_model* model, size_t output, Class top[kTopClasses]) {
  const cd_tensor_info* info = cd_model_output_info(model, output);
  const size_t count = cd_model_label_count(model);
  if (!is_one_row(info, count)) return 0;
  void* data = allocate(info->size, 1);
  if (cd_model_get_output(model, output, data, info->size) != CD_OK) fail("%s", cd_last_error());
  double* scores = allocate(count, sizeof *scores);
  for (size_t i = 0; i < count; ++i) scores[i] = score_at(info->dtype, data, i);

  size_t found = 0;
  for (const bool usable = make_probabilities(scores, count);
       usable && found < kTopClasses && found < count;) {
    size_t best = 0;
    for (size_t i = 1; i < count; ++i) best = scores[i] > scores[best] ? i : best;
    top[found++] = (Class){best, scores[best]};
    scores[best] = -1;
  }
  free(scores);
  free(data);
  return found;
}
