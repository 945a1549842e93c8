#ifndef CROSSDEPLOY_RUNNER_CLASSES_H_
#define CROSSDEPLOY_RUNNER_CLASSES_H_

#include "crossdeploy.h"

enum { kTopClasses = 5 };

typedef struct {
  size_t index;
  double probability;
} Class;

/* Stores an output's likeliest classes, best first, and returns how many. That is 0 unless it has
 * one score for each label, and no NaN. Scores that are not probabilities go through softmax. */
size_t top_classes(const cd_model* model, size_t output, Class top[kTopClasses]);

#endif /* CROSSDEPLOY_RUNNER_CLASSES_H_ */
