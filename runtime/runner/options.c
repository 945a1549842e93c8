#include "options.h"

#include <crossdeploy.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

enum { kMaxRuns = 10000000, kMaxThreads = 256 };

static const char kUsage[] =
    "usage: model_run [OPTION]...\n"
    "Runs a compiled model, and reports its outputs and its speed.\n"
    "\n"
    "  --model NAME         a model in this bundle, or the path of a .so (default: the only one)\n"
    "  --input [NAME=]FILE  a .npy, JPEG or PNG file; unnamed ones go in order (default: the "
    "sample).\n"
    "                       For a model with state, give the inputs once for each step\n"
    "  --output-dir DIR     write the outputs to DIR/0.npy, DIR/1.npy, ...\n"
    "  --repeat N           timed runs (default: 1)\n"
    "  --warmup N           runs before those (default: 0)\n"
    "  --threads N          default: the board file's count, or one for each big core\n"
    "  --seed N             for the model's random operators (default: 0)\n"
    "  --cpu-variant CPU    run the code for this CPU (default: the best that this one can)\n"
    "  --json               print one JSON object\n"
    "  --check              compare the bundle's files with its SHA256SUMS, and run nothing\n"
    "  --version            print the bundle's version, and run nothing\n"
    "  --devices            list the GPUs that this bundle can use, and run nothing\n";

/* If **cursor is `flag`, as "--flag=value" or "--flag value", takes it and returns the value. */
static const char* take_value(char*** cursor, const char* flag) {
  const char* word = **cursor;
  const size_t length = strlen(flag);
  if (strncmp(word, flag, length) != 0 || (word[length] != '=' && word[length] != '\0')) {
    return NULL;
  }
  const char* value = word[length] == '=' ? word + length + 1 : *++*cursor;
  if (value == NULL || *value == '\0') fail("%s needs a value", flag);
  return value;
}

static int to_number(const char* flag, const char* text, int least, int most) {
  char* end;
  const long number = strtol(text, &end, 10);
  if (*end != '\0' || number < least || number > most) {
    fail("%s takes a whole number from %d to %d, not '%s'", flag, least, most, text);
  }
  return (int)number;
}

static uint64_t to_seed(const char* text) {
  errno = 0;
  const uint64_t seed = strtoull(text, NULL, 10);
  if (errno != 0 || text[strspn(text, "0123456789")] != '\0') {
    fail("--seed takes a whole number from 0 to %" PRIu64 ", not '%s'", UINT64_MAX, text);
  }
  return seed;
}

Options parse_options(int argc, char** argv) {
  Options options = {.inputs = allocate((size_t)argc, sizeof(char*)), .repeat = 1};
  for (char** word = argv + 1; word < argv + argc; ++word) {
    const char* value;
    if (strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0) {
      fputs(kUsage, stdout);
      free(options.inputs);
      exit(0);
    } else if (strcmp(*word, "--version") == 0) {
      printf("model_run %s\n", *cd_bundle_version() ? cd_bundle_version() : "(no version)");
      free(options.inputs);
      exit(0);
    } else if (strcmp(*word, "--json") == 0) {
      options.json = true;
    } else if (strcmp(*word, "--devices") == 0) {
      options.devices = true;
    } else if (strcmp(*word, "--check") == 0) {
      options.check = true;
    } else if ((value = take_value(&word, "--model"))) {
      options.model = value;
    } else if ((value = take_value(&word, "--input"))) {
      options.inputs[options.input_count++] = value;
    } else if ((value = take_value(&word, "--output-dir"))) {
      options.output_dir = value;
    } else if ((value = take_value(&word, "--repeat"))) {
      options.repeat = to_number("--repeat", value, 1, kMaxRuns);
    } else if ((value = take_value(&word, "--warmup"))) {
      options.warmup = to_number("--warmup", value, 0, kMaxRuns);
    } else if ((value = take_value(&word, "--threads"))) {
      options.threads = to_number("--threads", value, 0, kMaxThreads);
    } else if ((value = take_value(&word, "--cpu-variant"))) {
      options.cpu_variant = value;
    } else if ((value = take_value(&word, "--seed"))) {
      options.seed = to_seed(value);
    } else {
      fail("unknown option '%s'; --help lists them", *word);
    }
  }
  return options;
}
