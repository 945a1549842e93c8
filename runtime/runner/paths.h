/* Where things are in a bundle. Each function fails rather than return an error. */
#ifndef CROSSDEPLOY_RUNNER_PATHS_H_
#define CROSSDEPLOY_RUNNER_PATHS_H_

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char text[4096];
} Path;

Path format_path(const char* format, ...) __attribute__((format(printf, 1, 2)));

/* The file that `--model` means. `model` is NULL if that was not given; `program` is argv[0]. */
Path find_model(const char* model, const char* program);

/* The bundle that holds this program or, if `--model` is a path, that model. */
Path find_bundle(const char* model, const char* program);

/* One file of a model's sample: net.so has net.sample/0.npy, ... */
Path find_sample(const Path* model, size_t index);
bool has_sample(const Path* model, size_t index);

/* Makes a folder, and its parents, unless they exist. */
void make_folder(const char* folder);

#endif /* CROSSDEPLOY_RUNNER_PATHS_H_ */
