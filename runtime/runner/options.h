#ifndef CROSSDEPLOY_RUNNER_OPTIONS_H_
#define CROSSDEPLOY_RUNNER_OPTIONS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char* model;   /* or NULL */
  const char** inputs; /* each "FILE" or "NAME=FILE"; the array is the caller's to free */
  size_t input_count;
  const char* output_dir;  /* or NULL */
  const char* cpu_variant; /* or NULL */
  int repeat;
  int warmup;
  int threads;
  uint64_t seed;
  bool json;
  bool devices;
  bool check;
} Options;

/* Ends the program after --help or a mistake. */
Options parse_options(int argc, char** argv);

#endif /* CROSSDEPLOY_RUNNER_OPTIONS_H_ */
