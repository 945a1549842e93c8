/* Checks of the C API: api_test CASE SUM.so PICK.so, with the models that bundles.py describes. */
#define _GNU_SOURCE

#include <crossdeploy.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "expect.h"

static const char* sum_path;
static const char* pick_path;

static cd_model* open_model(const char* path) {
  cd_model* model;
  if (cd_model_open(path, &model) != CD_OK) fprintf(stderr, "%s\n", cd_last_error());
  EXPECT(model != NULL);
  return model;
}

static int refused(cd_status status, cd_status expected, const char* words) {
  return status == expected && strstr(cd_last_error(), words) != NULL;
}

static void check_sum(cd_model* sum, float offset) {
  float a[24], b[4] = {offset, offset, offset, offset}, total[24];
  for (int i = 0; i < 24; ++i) a[i] = (float)i;
  EXPECT(cd_model_set_input(sum, 0, a, sizeof a) == CD_OK);
  EXPECT(cd_model_set_input(sum, 1, b, sizeof b) == CD_OK);
  memset(a, 0, sizeof a); /* The library has its own copy. */
  EXPECT(cd_model_run(sum) == CD_OK);
  EXPECT(cd_model_set_input(sum, 0, a, sizeof a) == CD_OK); /* Outputs outlast a new input. */
  EXPECT(cd_model_get_output(sum, 0, total, sizeof total) == CD_OK);
  EXPECT(cd_model_get_output(sum, 1, a, sizeof a) == CD_OK);
  for (int i = 0; i < 24; ++i) EXPECT(total[i] == i + offset && a[i] == i);
}

/* `count` of the 6 values are not zero. */
static void check_pick(cd_model* pick, int count) {
  float values[6] = {0};
  int64_t places[6], best[2];
  for (int i = 0; i < count; ++i) values[i] = (float)(i + 1);
  EXPECT(cd_model_set_input(pick, 0, values, sizeof values) == CD_OK);
  EXPECT(cd_model_run(pick) == CD_OK);
  const cd_tensor_info* output = cd_model_output_info(pick, 0);
  EXPECT(output->shape[1] == count && output->size == count * sizeof(int64_t));
  EXPECT(cd_model_get_output(pick, 0, places, sizeof places) == CD_OK);
  for (int i = 0; i < count; ++i) EXPECT(places[i] == i);
  EXPECT(cd_model_get_output(pick, 1, best, sizeof best) == CD_OK);
  EXPECT(count < 2 || (best[0] == count - 1 && best[1] == count - 2));
}

static void describe(void) {
  cd_model* sum = open_model(sum_path);
  EXPECT(cd_api_version() == CD_API_VERSION);
  EXPECT(strcmp(cd_model_name(sum), "sum") == 0 && strcmp(cd_model_notice(sum), "") == 0);
  EXPECT(strstr(cd_model_describe(sum), "\"inputs\"") != NULL);
  EXPECT(cd_model_input_count(sum) == 2 && cd_model_output_count(sum) == 2);
  const cd_tensor_info* input = cd_model_input_info(sum, 0);
  EXPECT(strcmp(input->name, "a:0") == 0 && strcmp(input->dtype, "float32") == 0);
  EXPECT(input->element_size == 4 && input->rank == 3 && input->shape[2] == 4 && input->size == 96);
  cd_model_close(sum);

  cd_model* pick = open_model(pick_path);
  EXPECT(cd_model_output_info(pick, 0)->shape[1] == -1 && cd_model_output_info(pick, 0)->size == 0);
  cd_model_close(pick);
}

static void two_models(void) {
  cd_model *sum = open_model(sum_path), *pick = open_model(pick_path);
  for (int i = 0; i <= 6; ++i) {
    check_sum(sum, (float)i);
    check_pick(pick, 6 - i);
  }
  cd_model_close(sum);
  check_pick(pick, 3);
  cd_model_close(pick);
}

/* Handles to one file share its code and weights, which must outlast all but the last. */
static void one_model_twice(void) {
  for (int round = 0; round < 3; ++round) {
    cd_model* first = open_model(pick_path);
    cd_model_close(open_model(pick_path));
    check_pick(first, 4);
    cd_model_close(first);
  }
}

static void* work(void* threads) {
  for (int round = 0; round < 10; ++round) {
    cd_model* sum = open_model(sum_path);
    EXPECT(cd_model_set_threads(sum, *(int*)threads) == CD_OK);
    for (int i = 0; i < 20; ++i) check_sum(sum, (float)(i * *(int*)threads));
    cd_model_close(sum);
  }
  EXPECT(strcmp(cd_last_error(), "") == 0);
  return NULL;
}

static void threads(void) {
  EXPECT(cd_model_run(NULL) != CD_OK); /* The other threads must not see this error. */
  pthread_t workers[3];
  int counts[3] = {1, 2, 3};
  for (int i = 0; i < 3; ++i) EXPECT(pthread_create(&workers[i], NULL, work, &counts[i]) == 0);
  for (int i = 0; i < 3; ++i) EXPECT(pthread_join(workers[i], NULL) == 0);

  cpu_set_t before, after;
  sched_getaffinity(0, sizeof before, &before);
  cd_model* sum = open_model(sum_path);
  const int usual = cd_model_threads(sum);
  for (int count = 5; count >= 0; --count) {
    EXPECT(cd_model_set_threads(sum, count) == CD_OK);
    EXPECT(cd_model_threads(sum) == (count != 0 ? count : usual));
    check_sum(sum, 1);
  }
  cd_model_close(sum);
  sched_getaffinity(0, sizeof after, &after);
  EXPECT(CPU_EQUAL(&before, &after));
}

static void mistakes(void) {
  float data[24] = {0};
  cd_model* sum = (cd_model*)data;
  EXPECT(refused(cd_model_open("./absent.so", &sum), CD_ERROR_LOAD, "absent.so") && sum == NULL);
  EXPECT(refused(cd_model_open(NULL, &sum), CD_ERROR_ARGUMENT, "path"));
  EXPECT(refused(cd_model_open(sum_path, NULL), CD_ERROR_ARGUMENT, "handle"));
  EXPECT(refused(cd_model_run(NULL), CD_ERROR_ARGUMENT, "NULL"));
  EXPECT(cd_model_input_count(NULL) == 0 && cd_model_input_info(NULL, 0) == NULL);
  cd_model_close(NULL);

  sum = open_model(sum_path);
  EXPECT(refused(cd_model_run(sum), CD_ERROR_STATE, "a:0 is not set"));
  EXPECT(refused(cd_model_get_output(sum, 0, data, 96), CD_ERROR_STATE, "cd_model_run"));
  EXPECT(refused(cd_model_set_input(sum, 2, data, 96), CD_ERROR_ARGUMENT, "no index 2"));
  EXPECT(refused(cd_model_set_input(sum, 0, data, 95), CD_ERROR_ARGUMENT, "has 96 bytes"));
  EXPECT(refused(cd_model_set_input(sum, 0, NULL, 96), CD_ERROR_ARGUMENT, "NULL"));
  EXPECT(refused(cd_model_set_threads(sum, -1), CD_ERROR_ARGUMENT, "0 to 256"));
  EXPECT(cd_model_output_info(sum, 2) == NULL);
  check_sum(sum, 1);
  EXPECT(refused(cd_model_get_output(sum, 0, data, 95), CD_ERROR_ARGUMENT, "has 96 bytes"));
  cd_model_close(sum);
}

static void names(void) {
  cd_model* sum = open_model(sum_path);
  size_t index = 9;
  EXPECT(cd_model_input_index(sum, "b=1", &index) == CD_OK && index == 1);
  EXPECT(cd_model_output_index(sum, "the\"total", &index) == CD_OK && index == 0);
  EXPECT(refused(cd_model_input_index(sum, "copy", &index), CD_ERROR_ARGUMENT, "has: a:0, b=1"));
  EXPECT(refused(cd_model_output_index(sum, NULL, &index), CD_ERROR_ARGUMENT, "NULL"));
  EXPECT(refused(cd_model_output_index(sum, "copy", NULL), CD_ERROR_ARGUMENT, "NULL"));
  EXPECT(cd_model_label_count(sum) == 0 && cd_model_label(sum, 0) == NULL);
  const cd_image image = {.struct_size = sizeof image};
  EXPECT(refused(cd_model_set_image(sum, 0, &image, NULL), CD_ERROR_ARGUMENT, "inputs.a:0.image"));
  cd_model_close(sum);
}

/* The first handle's total feeds the second, and the second's feeds the first on the next round. */
static void bound_chain(void) {
  cd_model* models[2] = {open_model(sum_path), open_model(sum_path)};
  _Alignas(CD_ALIGNMENT) float there[24] = {0}, back[24], copy[24];
  float* ones = mmap(NULL, 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int i = 0; i < 4; ++i) ones[i] = 1;
  EXPECT(mprotect(ones, 16, PROT_READ) == 0);
  for (int i = 0; i < 2; ++i) {
    EXPECT(cd_model_bind_input(models[i], 0, i == 0 ? there : back, 96) == CD_OK);
    EXPECT(cd_model_bind_input(models[i], 1, ones, 16) == CD_OK);
    EXPECT(cd_model_bind_output(models[i], 0, i == 0 ? back : there, 96) == CD_OK);
  }
  for (int run = 0; run < 6; ++run) {
    EXPECT(cd_model_run(models[run % 2]) == CD_OK && cd_model_output_in_place(models[run % 2], 0));
  }
  for (int i = 0; i < 24; ++i) EXPECT(there[i] == 6 && back[i] == 5);
  /* Output 1 is the input itself, as it was during the run. */
  EXPECT(cd_model_get_output(models[0], 1, copy, 96) == CD_OK && copy[23] == 4);
  EXPECT(cd_model_bind_output(models[0], 1, copy, 96) == CD_OK && cd_model_run(models[0]) == CD_OK);
  EXPECT(copy[23] == 6 && back[23] == 7);
  EXPECT(cd_model_get_output(models[0], 0, copy, 96) == CD_OK && copy[23] == 7);

  for (size_t i = 0; i < 2; ++i) EXPECT(cd_model_bind_output(models[0], i, NULL, 0) == CD_OK);
  EXPECT(refused(cd_model_get_output(models[0], 0, copy, 96), CD_ERROR_STATE, "cd_model_run"));
  check_sum(models[0], 100); /* Setting an input ends its binding. */
  EXPECT(there[23] == 6 && back[23] == 7 && !cd_model_output_in_place(models[0], 0));
  for (int i = 0; i < 2; ++i) cd_model_close(models[i]);
}

static void bound_mistakes(void) {
  cd_model* sum = open_model(sum_path);
  _Alignas(CD_ALIGNMENT) float data[64] = {0};
  check_sum(sum, 1);
  EXPECT(refused(cd_model_bind_input(sum, 0, data + 4, 96), CD_ERROR_ARGUMENT, "multiple of 64"));
  EXPECT(refused(cd_model_bind_output(sum, 0, data + 4, 96), CD_ERROR_ARGUMENT, "multiple of 64"));
  EXPECT(refused(cd_model_bind_input(sum, 0, data, 100), CD_ERROR_ARGUMENT, "has 96 bytes"));
  EXPECT(refused(cd_model_bind_output(sum, 0, data, 95), CD_ERROR_ARGUMENT, "has 96 bytes"));
  EXPECT(refused(cd_model_bind_output(sum, 2, data, 96), CD_ERROR_ARGUMENT, "no index 2"));
  EXPECT(cd_model_bind_input(sum, 0, data, 96) == CD_OK);
  EXPECT(cd_model_bind_output(sum, 0, data + 16, 96) == CD_OK);
  EXPECT(refused(cd_model_run(sum), CD_ERROR_ARGUMENT, "overlaps that of input a:0"));
  EXPECT(cd_model_bind_input(sum, 0, NULL, 0) == CD_OK);
  EXPECT(refused(cd_model_run(sum), CD_ERROR_STATE, "a:0 is not set"));
  check_sum(sum, 2);
  cd_model_close(sum);

  /* Only a run can tell whether this output fits. */
  cd_model* pick = open_model(pick_path);
  _Alignas(CD_ALIGNMENT) int64_t places[3] = {-1, -1, -1};
  const float three[6] = {1, 1, 1};
  EXPECT(cd_model_bind_output(pick, 0, places, 16) == CD_OK);
  EXPECT(cd_model_set_input(pick, 0, three, sizeof three) == CD_OK);
  EXPECT(refused(cd_model_run(pick), CD_ERROR_ARGUMENT, "has 24 bytes, and the buffer has 16"));
  check_pick(pick, 2);
  EXPECT(places[0] == 0 && places[1] == 1 && places[2] == -1);
  cd_model_close(pick);
}

static void copy_file(const char* from, const char* to, const char* mode) {
  FILE *in = fopen(from, "rb"), *out = fopen(to, mode);
  EXPECT(in != NULL && out != NULL);
  for (int byte; (byte = getc(in)) != EOF;) putc(byte, out);
  EXPECT(fclose(in) == 0 && fclose(out) == 0);
}

/* An update renames a new file over one that is open. This writes to the current folder. */
static void replaced(void) {
  cd_model* models[5];
  for (int i = 0; i < 5; ++i) {
    copy_file(i % 2 == 0 ? sum_path : pick_path, "new.so", "wb");
    EXPECT(rename("new.so", "net.so") == 0);
    cd_model_close(open_model("./net.so"));
    models[i] = open_model("net.so");
    EXPECT(strcmp(cd_model_name(models[i]), i % 2 == 0 ? "sum" : "pick") == 0);
    if (i == 2) cd_model_close(models[0]);
  }
  cd_model* again;
  copy_file(pick_path, "net.so", "ab");
  EXPECT(refused(cd_model_open("net.so", &again), CD_ERROR_LOAD, "changed while it was open"));
  for (int i = 1; i < 5; ++i) {
    i % 2 == 0 ? check_sum(models[i], 1) : check_pick(models[i], 3);
    cd_model_close(models[i]);
  }
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } kCases[] = {{"describe", describe},
                {"two-models", two_models},
                {"one-model-twice", one_model_twice},
                {"threads", threads},
                {"mistakes", mistakes},
                {"names", names},
                {"bound-chain", bound_chain},
                {"bound-mistakes", bound_mistakes},
                {"replaced", replaced}};
  EXPECT(argc == 4);
  sum_path = argv[2];
  pick_path = argv[3];
  for (size_t i = 0; i < sizeof kCases / sizeof *kCases; ++i) {
    if (strcmp(argv[1], kCases[i].name) != 0) continue;
    kCases[i].run();
    return 0;
  }
  return 2;
}
