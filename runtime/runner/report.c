#include "report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "classes.h"
#include "npy.h"

typedef struct {
  double min, median, p90, p99;
} Latency;

static int compare(const void* left, const void* right) {
  const double a = *(const double*)left, b = *(const double*)right;
  return (a > b) - (a < b);
}

/* Interpolates between neighbours, as numpy.quantile does. */
static double quantile(const double* sorted, int count, double fraction) {
  const double position = fraction * (count - 1);
  const int below = (int)position;
  if (below + 1 == count) return sorted[below];
  return sorted[below] + (position - below) * (sorted[below + 1] - sorted[below]);
}

static uint64_t peak_rss_bytes(void) {
  /* getrusage is the second choice, as it also counts what the process held before its exec. */
  uint64_t kibibytes = 0;
  FILE* status = fopen("/proc/self/status", "r");
  if (status != NULL) {
    char line[256];
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %" SCNu64, &kibibytes) != 1) {
    }
    fclose(status);
  }
  struct rusage usage;
  if (kibibytes == 0 && getrusage(RUSAGE_SELF, &usage) == 0) kibibytes = (uint64_t)usage.ru_maxrss;
  return kibibytes * 1024;
}

static void print_json_string(const char* text) {
  putchar('"');
  for (const unsigned char* at = (const unsigned char*)text; *at != '\0'; ++at) {
    if (*at < ' ' || *at == '"' || *at == '\\') {
      printf("\\u%04x", *at);
    } else {
      putchar(*at);
    }
  }
  putchar('"');
}

static void print_json_gpu(const cd_gpu_info* gpu) {
  printf(", \"gpu\": {\"name\": ");
  print_json_string(gpu->name);
  printf(", \"driver\": ");
  print_json_string(gpu->driver);
  printf(", \"software\": %s, \"memory_bytes\": %" PRIu64 ", \"launches\": %" PRIu64,
         gpu->software ? "true" : "false", gpu->memory, gpu->launches);
  printf(", \"submits\": %" PRIu64 ", \"recordings\": %" PRIu64 ", \"compiled\": %" PRIu64 "}",
         gpu->submits, gpu->recordings, gpu->compiled);
}

static void print_json_classes(const cd_model* model, size_t output) {
  Class top[kTopClasses];
  const size_t count = top_classes(model, output, top);
  for (size_t rank = 0; rank < count; ++rank) {
    printf("%s{\"index\": %zu, \"label\": ", rank != 0 ? ", " : ", \"classes\": [",
           top[rank].index);
    print_json_string(cd_model_label(model, top[rank].index));
    printf(", \"probability\": %.6g}", top[rank].probability);
  }
  if (count != 0) putchar(']');
}

static void print_classes(const cd_model* model, size_t output) {
  Class top[kTopClasses];
  const size_t count = top_classes(model, output, top);
  for (const Class* each = top; each < top + count; ++each) {
    printf("    %5.1f%%  %s (class %zu)\n", 100 * each->probability,
           cd_model_label(model, each->index), each->index);
  }
}

static void print_json(cd_model* model, const Options* options, Latency latency) {
  printf("{\"model\": ");
  print_json_string(cd_model_name(model));
  printf(", \"median_ms\": %.6f, \"p90_ms\": %.6f, \"p99_ms\": %.6f, \"min_ms\": %.6f",
         latency.median, latency.p90, latency.p99, latency.min);
  printf(", \"repeat\": %d, \"warmup\": %d, \"threads\": %d, \"peak_rss_bytes\": %" PRIu64,
         options->repeat, options->warmup, cd_model_threads(model), peak_rss_bytes());
  if (*cd_model_cpu_variant(model) != '\0') {
    printf(", \"cpu_variant\": ");
    print_json_string(cd_model_cpu_variant(model));
  }
  if (cd_model_gpu(model) != NULL) print_json_gpu(cd_model_gpu(model));
  printf(", \"outputs\": [");
  for (size_t i = 0; i < cd_model_output_count(model); ++i) {
    const cd_tensor_info* output = cd_model_output_info(model, i);
    printf("%s{\"name\": ", i != 0 ? ", " : "");
    print_json_string(output->name);
    printf(", \"dtype\": \"%s\", \"shape\": [", output->dtype);
    for (size_t axis = 0; axis < output->rank; ++axis) {
      printf("%s%" PRId64, axis != 0 ? ", " : "", output->shape[axis]);
    }
    putchar(']');
    print_json_classes(model, i);
    putchar('}');
  }
  printf("]}\n");
}

static void print_text(cd_model* model, const Options* options, Latency latency) {
  printf("%s: %.3f ms", cd_model_name(model), latency.median);
  if (options->repeat > 1) {
    printf(" (median of %d; min %.3f, p90 %.3f, p99 %.3f)", options->repeat, latency.min,
           latency.p90, latency.p99);
  }
  const int threads = cd_model_threads(model);
  const cd_gpu_info* gpu = cd_model_gpu(model);
  if (gpu != NULL) {
    printf(" on %s%s", gpu->name, gpu->software ? ", a software renderer" : "");
  } else {
    printf(" on %d thread%s", threads, threads == 1 ? "" : "s");
  }
  printf(", peak memory %.1f MB\n", (double)peak_rss_bytes() / 1e6);
  for (size_t i = 0; i < cd_model_output_count(model); ++i) {
    const cd_tensor_info* output = cd_model_output_info(model, i);
    printf("  output %s: %s", output->name, npy_describe(output).text);
    if (options->output_dir != NULL) printf(" in %s/%zu.npy", options->output_dir, i);
    putchar('\n');
    print_classes(model, i);
  }
}

void report(cd_model* model, const Options* options, double* times) {
  const int count = options->repeat;
  qsort(times, (size_t)count, sizeof *times, compare);
  const Latency latency = {times[0], quantile(times, count, 0.5), quantile(times, count, 0.9),
                           quantile(times, count, 0.99)};
  (options->json ? print_json : print_text)(model, options, latency);
}
