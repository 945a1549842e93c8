/* Speaks a sentence's phoneme ids into a WAV file. Each sentence has its own length, and so does
 * its sound: neither is padded. */
#include <crossdeploy.h>
#include <err.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSampleRate = 22050, kSampleBytes = 2, kHeaderRest = 36, kFormatBytes = 16, kPcm = 1 };

/* As the voice's authors set them: the sound's noise, the length, and the durations' noise. */
static const float kScales[] = {0.667f, 1.0f, 0.333f};

static void check(cd_status status) {
  if (status != CD_OK) errx(1, "%s", cd_last_error());
}

/* The voice is found from the program's own path, so the bundle runs from any folder. */
static cd_model* open_voice(void) {
  char program[PATH_MAX], path[2 * PATH_MAX];
  if (realpath("/proc/self/exe", program) == NULL) err(1, "/proc/self/exe");
  snprintf(path, sizeof path, "%s/../models/piper.so", dirname(program));
  cd_model* model;
  check(cd_model_open(path, &model));
  return model;
}

static size_t input_named(const cd_model* model, const char* name) {
  size_t index;
  check(cd_model_input_index(model, name, &index));
  return index;
}

static void set_sentence(cd_model* model, char** words, int64_t count) {
  int64_t* ids = calloc(count, sizeof *ids);
  if (ids == NULL) err(1, "the sentence");
  for (int64_t i = 0; i < count; i++) {
    char* end;
    ids[i] = strtoll(words[i], &end, 10);
    if (end == words[i] || *end != '\0' || ids[i] < 0) errx(1, "%s is not a phoneme id", words[i]);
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
  if (file == NULL) err(1, "%s", path);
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
  if (ferror(file) || fclose(file) != 0) err(1, "%s", path);
}

int main(int argc, char** argv) {
  if (argc < 3) errx(1, "usage: speak OUT.wav ID...");
  cd_model* model = open_voice();
  set_sentence(model, argv + 2, argc - 2);
  check(cd_model_run(model));

  /* Only the run can tell how long the sound is. */
  const size_t size = cd_model_output_info(model, 0)->size;
  float* samples = malloc(size);
  if (samples == NULL) err(1, "the sound");
  check(cd_model_get_output(model, 0, samples, size));
  write_wav(argv[1], samples, size / sizeof *samples);
  free(samples);
  cd_model_close(model);
  return 0;
}
