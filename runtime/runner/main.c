/* model_run: runs a model on .npy files and photos, through the public C API alone. */
#define _DEFAULT_SOURCE

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "checksums.h"
#include "crossdeploy.h"
#include "fail.h"
#include "npy.h"
#include "options.h"
#include "paths.h"
#include "photo.h"
#include "report.h"

static void check(cd_status status) {
  if (status != CD_OK) fail("%s", cd_last_error());
}

static Path input_names(const cd_model* model) {
  Path names = {""};
  for (size_t i = 0; i < cd_model_input_count(model); ++i) {
    const char* name = cd_model_input_info(model, i)->name;
    names = format_path("%.2000s%s%.200s", names.text, i != 0 ? ", " : "", name);
  }
  return names;
}

/* If `argument` is NAME=FILE for one of the model's inputs, returns FILE and stores the index.
 * Both may contain '=', so the longest name wins. */
static const char* named_file(const cd_model* model, const char* argument, size_t* index) {
  const char* file = NULL;
  for (size_t i = 0; i < cd_model_input_count(model); ++i) {
    const char* name = cd_model_input_info(model, i)->name;
    const size_t length = strlen(name);
    if (strncmp(argument, name, length) != 0 || argument[length] != '=') continue;
    if (file == NULL || argument + length >= file) {
      file = argument + length + 1;
      *index = i;
    }
  }
  return file;
}

/* Fills `files` with a file for each input: the named ones first, then the others in order. */
static void assign_inputs(const cd_model* model, const char** given, const char** files) {
  const size_t count = cd_model_input_count(model);
  size_t index = 0;
  for (size_t i = 0; i < count; ++i) {
    const char* file = named_file(model, given[i], &index);
    if (file == NULL) continue;
    if (files[index]) fail("input %s is given twice", cd_model_input_info(model, index)->name);
    files[index] = file;
  }
  for (size_t i = 0, next = 0; i < count; ++i) {
    if (named_file(model, given[i], &index) != NULL) continue;
    while (files[next] != NULL) ++next;
    files[next] = given[i];
  }
}

static bool has_open_axes(const cd_model* model, size_t index) {
  for (size_t axis = 0; axis < cd_model_input_info(model, index)->rank; ++axis) {
    if (*cd_model_input_axis(model, index, axis)->name != '\0') return true;
  }
  return false;
}

static void set_array(cd_model* model, size_t index, FILE* file, const char* path) {
  const cd_tensor_info* input = cd_model_input_info(model, index);
  NpyHeader header;
  Text problem;
  const bool has_header = npy_read_header(file, &header, &problem);
  if (has_header && has_open_axes(model, index) &&
      cd_model_set_input_shape(model, index, header.shape, header.rank) != CD_OK) {
    fail("%s: %s", path, cd_last_error());
  }
  void* data = allocate(input->size, 1);
  if (!has_header || !npy_read_data(file, &header, input, data, &problem)) {
    fail("%s: input %s expects %s, but %s", path, input->name, npy_describe(input).text,
         problem.text);
  }
  check(cd_model_set_input(model, index, data, input->size));
  free(data);
}

static void load_input(cd_model* model, size_t index, const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL && errno == ENOENT && strchr(path, '=') != NULL) {
    fail("'%s' is neither a file nor NAME=FILE; the inputs are: %s", path, input_names(model).text);
  }
  if (file == NULL) fail("cannot read %s: %s", path, strerror(errno));
  const int first_byte = ungetc(getc(file), file);
  if (ferror(file)) fail("cannot read %s: %s", path, strerror(errno));
  const char* suffix = strrchr(path, '.');
  if (first_byte == 0x93 || (suffix != NULL && strcmp(suffix, ".npy") == 0)) {
    set_array(model, index, file, path);
  } else if (starts_photo(first_byte)) {
    set_photo(model, index, file, path);
  } else {
    fail("%s is not a .npy, JPEG or PNG file; convert it to one of those", path);
  }
  fclose(file);
}

/* A model with state takes its inputs once for each step. */
static size_t count_steps(const cd_model* model, const Path* model_path, const Options* options) {
  const size_t count = cd_model_input_count(model), given = options->input_count;
  const bool has_steps = cd_model_state_count(model) != 0 && count != 0;
  size_t steps = 1;
  if (given == 0) {
    while (has_steps && has_sample(model_path, steps * count)) ++steps;
  } else if (has_steps && given % count == 0) {
    steps = given / count;
  } else if (given != count) {
    fail("%s takes %zu input%s (%s)%s, and got %zu", cd_model_name(model), count,
         count == 1 ? "" : "s", input_names(model).text, has_steps ? " for each step" : "", given);
  }
  return steps;
}

static void load_inputs(cd_model* model, const Path* model_path, const Options* options,
                        size_t step) {
  const size_t count = cd_model_input_count(model), first = step * count;
  if (options->input_count == 0) {
    for (size_t i = 0; i < count; ++i)
      load_input(model, i, find_sample(model_path, first + i).text);
    return;
  }
  const char** files = allocate(count, sizeof *files);
  assign_inputs(model, options->inputs + first, files);
  for (size_t i = 0; i < count; ++i) load_input(model, i, files[i]);
  free(files);
}

static void save_output(const cd_model* model, size_t index, const char* folder) {
  const cd_tensor_info* output = cd_model_output_info(model, index);
  void* data = allocate(output->size, 1);
  check(cd_model_get_output(model, index, data, output->size));

  const Path path = format_path("%s/%zu.npy", folder, index);
  const Path partial = format_path("%s.partial", path.text);
  FILE* file = fopen(partial.text, "wb");
  if (file == NULL || !npy_write(file, output, data) || fclose(file) != 0 ||
      rename(partial.text, path.text) != 0) {
    const int cause = errno;
    remove(partial.text);
    fail("cannot write %s: %s", path.text, strerror(cause));
  }
  free(data);
}

/* Each meets the same state and draws the same numbers, so --repeat does not change the outputs. */
static double timed_run(cd_model* model, uint64_t seed) {
  const bool has_state = cd_model_state_count(model) != 0;
  check(cd_model_set_seed(model, seed));
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  check(has_state ? cd_model_peek(model) : cd_model_run(model));
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6;
}

int main(int argc, char** argv) {
  const Options options = parse_options(argc, argv);
  if (options.devices) {
    fputs(*cd_devices() != '\0' ? cd_devices() : "this bundle has no GPU back end\n", stdout);
    free(options.inputs);
    return 0;
  }
  if (options.check) {
    const Path bundle = find_bundle(options.model, argv[0]);
    check_bundle(&bundle);
    free(options.inputs);
    return 0;
  }
  const Path path = find_model(options.model, argv[0]);
  if (options.cpu_variant != NULL) setenv("CROSSDEPLOY_CPU_VARIANT", options.cpu_variant, 1);
  cd_model* model;
  check(cd_model_open(path.text, &model));
  if (*cd_model_notice(model) != '\0') {
    fprintf(stderr, "%s: %s\n", cd_model_name(model), cd_model_notice(model));
  }
  check(cd_model_set_threads(model, options.threads));
  for (size_t step = 0, steps = count_steps(model, &path, &options); step < steps; ++step) {
    if (step != 0) check(cd_model_run(model));
    check(cd_model_set_seed(model, options.seed));
    load_inputs(model, &path, &options, step);
  }
  if (options.output_dir != NULL) make_folder(options.output_dir);

  double* times = allocate((size_t)options.repeat, sizeof *times);
  for (int i = 0; i < options.warmup; ++i) timed_run(model, options.seed);
  for (int i = 0; i < options.repeat; ++i) times[i] = timed_run(model, options.seed);

  if (options.output_dir != NULL) {
    for (size_t i = 0; i < cd_model_output_count(model); ++i) {
      save_output(model, i, options.output_dir);
    }
  }
  report(model, &options, times);
  if (fflush(stdout) != 0) fail("cannot write the report: %s", strerror(errno));

  free(times);
  free(options.inputs);
  cd_model_close(model);
  return 0;
}
