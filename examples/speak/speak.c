/* Speaks a sentence's phoneme ids into a WAV file. Each sentence has its own length, and so does
 * its sound: neither is padded. */
#include <crossdeploy.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kSampleRate = 22050, kSampleBytes = 2, kHeaderRest = 36, kFormatBytes = 16, kPcm = 1 };

/* As the voice's authors set them: the sound's noise, the length, and the durations' noise. */
static const float kScales[] = {0.667f, 1.0f, 0.333f};

static _Noreturn void fail(const char* subject, const char* cause) {
  fprintf(stderr, "speak: %s: %s\n", subject, cause);
  exit(1);
}

static void check(cd_status status) {
  if (status != CD_OK) fail("the model", cd_last_error());
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count, size);
  if (memory == NULL) fail("a buffer", "out of memory");
  return memory;
}

static const char* in_models_folder(const char* name) {
  static char path[2 * PATH_MAX];
  char program[PATH_MAX] = {0};
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) fail("/proc", "cannot read it");
  snprintf(path, sizeof path, "%s/../models/%s", dirname(program), name);
  return path;
}

static size_t input_named(const cd_model* model, const char* name) {
  size_t index;
  check(cd_model_input_index(model, name, &index));
  return index;
}

static void set_sentence(cd_model* model, char** words, int64_t count) {
  int64_t* ids = allocate(count, sizeof *ids);
  for (int64_t i = 0; i < count; i++) {
    char* end;
    ids[i] = strtoll(words[i], &end, 10);
    if (end == words[i] || *end != '\0' || ids[i] < 0) fail(words[i], "this is no phoneme id");
  }
  const int64_t shape[] = {1, count};
  const size_t input = input_named(model, "input");
  check(cd_model_set_input_shape(model, input, shape, 2));
  check(cd_model_set_input(model, input, ids, count * sizeof *ids));
  check(cd_model_set_input(model, input_named(model, "input_lengths"), &count, sizeof count));
  check(cd_model_set_input(model, input_named(model, "scales"), kScales, sizeof kScales));
  free(ids);
}

static void put_little_endian(FILE* file, uint32_t value, int bytes) {
  for (int i = 0; i < bytes; i++) fputc((value >> 8 * i) & 0xff, file);
}

static void write_wav(const char* path, const float* samples, size_t count) {
  FILE* file = fopen(path, "wb");
  if (file == NULL) fail(path, strerror(errno));
  fputs("RIFF", file);
  put_little_endian(file, kHeaderRest + count * kSampleBytes, 4);
  fputs("WAVEfmt ", file);
  put_little_endian(file, kFormatBytes, 4);
  put_little_endian(file, kPcm, 2);
  put_little_endian(file, 1, 2); /* channels */
  put_little_endian(file, kSampleRate, 4);
  put_little_endian(file, kSampleRate * kSampleBytes, 4);
  put_little_endian(file, kSampleBytes, 2);
  put_little_endian(file, 8 * kSampleBytes, 2);
  fputs("data", file);
  put_little_endian(file, count * kSampleBytes, 4);
  for (size_t i = 0; i < count; i++) {
    put_little_endian(file, lrintf(INT16_MAX * fmaxf(-1, fminf(1, samples[i]))), kSampleBytes);
  }
  if (ferror(file) || fclose(file) != 0) fail(path, strerror(errno));
}

int main(int argc, char** argv) {
  if (argc < 3) fail("usage", "speak OUT.wav ID...");
  cd_model* model;
  check(cd_model_open(in_models_folder("piper.so"), &model));
  set_sentence(model, argv + 2, argc - 2);
  check(cd_model_run(model));

  /* Only the run can tell how long the sound is. */
  const size_t size = cd_model_output_info(model, 0)->size;
  float* samples = allocate(size, 1);
  check(cd_model_get_output(model, 0, samples, size));
  write_wav(argv[1], samples, size / sizeof *samples);
  free(samples);
  cd_model_close(model);
  return 0;
}
