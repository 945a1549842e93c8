/* shapes_test CASE MODEL: sizes that are chosen at run time, on the models of sized_models.py. */
#define _GNU_SOURCE

#include <crossdeploy.h>
#include <malloc.h>
#include <string.h>

#include "expect.h"

enum { A, B, PAST, MASK, GRID };
enum { kLongest = 100000, kRoom = 5 * kLongest };

static cd_model* model;
static _Alignas(CD_ALIGNMENT) float counting[kRoom], result[kRoom];

/* The library gets each tensor's memory from this, so the program can count those calls. */
static int allocations;
CD_API int posix_memalign(void** data, size_t alignment, size_t size) {
  ++allocations;
  return (*data = memalign(alignment, size)) == NULL;
}

static long bytes_held(void) {
  const struct mallinfo heap = mallinfo();
  return (long)heap.uordblks + heap.hblkhd;
}

#define SHAPE(index, ...)                                          \
  cd_model_set_input_shape(model, index, (int64_t[]){__VA_ARGS__}, \
                           sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

static int failed(cd_status status, cd_status expected, const char* message) {
  if (status == expected && strstr(cd_last_error(), message) != NULL) return 1;
  fprintf(stderr, "status %d: %s\n", status, cd_last_error());
  return 0;
}

static int refused(cd_status status, const char* message) {
  return failed(status, CD_ERROR_ARGUMENT, message);
}

static void set_inputs(void) {
  for (size_t i = 0; i < cd_model_input_count(model); ++i) {
    EXPECT(cd_model_set_input(model, i, counting, cd_model_input_info(model, i)->size) == CD_OK);
  }
}

static size_t read_output(size_t index) {
  EXPECT(cd_model_get_output(model, index, result, sizeof result) == CD_OK);
  return cd_model_output_info(model, index)->size / sizeof(float);
}

static void run_at(int n, int t, int p, int g) {
  EXPECT(SHAPE(A, n, t) == CD_OK && SHAPE(B, t) == CD_OK && SHAPE(PAST, p) == CD_OK);
  EXPECT(SHAPE(MASK, p + t) == CD_OK && SHAPE(GRID, 2, g) == CD_OK);
  set_inputs();
  EXPECT(cd_model_run(model) == CD_OK);
  EXPECT(read_output(0) == (size_t)(n * t) && cd_model_output_info(model, 0)->shape[1] == t);
  for (int i = 0; i < n * t; ++i) EXPECT(result[i] == counting[i] + counting[i % t]);
  EXPECT(read_output(1) == (size_t)(p + t));
  for (int i = 0; i < p + t; ++i) EXPECT(result[i] == counting[i < p ? i : i - p] * counting[i]);
  EXPECT(read_output(2) == (size_t)(2 * g) && memcmp(result, counting, 8 * (size_t)g) == 0);
}

static void axes(void) {
  const cd_axis_info* n = cd_model_input_axis(model, A, 0);
  EXPECT(strcmp(n->name, "n") == 0 && n->value_count == 3 && n->values[2] == 5);
  const cd_axis_info* g = cd_model_input_axis(model, GRID, 1);
  EXPECT(g->min == 4 && g->max == 16 && g->step == 4 && g->typical == 8 && g->value_count == 0);
  const cd_axis_info* fixed = cd_model_input_axis(model, GRID, 0);
  EXPECT(*fixed->name == '\0' && fixed->min == 2 && fixed->max == 2);
  EXPECT(cd_model_input_axis(model, GRID, 2) == NULL && cd_model_input_axis(model, 5, 0) == NULL);

  EXPECT(cd_model_output_info(model, 1)->shape[0] == -1);
  set_inputs();
  EXPECT(cd_model_run(model) == CD_OK && read_output(1) == 2 + 3);
}

static void sizes(void) {
  run_at(1, 1, 0, 4);
  run_at(5, 1000, 9, 16);
  run_at(2, 17, 0, 12);
  EXPECT(cd_model_set_input(model, PAST, NULL, 0) == CD_OK);
  EXPECT(SHAPE(B, 17) == CD_OK && cd_model_run(model) == CD_OK); /* It kept its data. */
  EXPECT(SHAPE(GRID, 2, 4) == CD_OK && read_output(2) == 24 && result[23] == counting[23]);
  EXPECT(failed(cd_model_run(model), CD_ERROR_STATE, "input grid is not set"));
}

static void mistakes(void) {
  run_at(2, 3, 2, 8);
  EXPECT(refused(SHAPE(B, 0), "axis 0 (t) of input b must be from 1 to 100000, not 0"));
  EXPECT(refused(SHAPE(B, INT64_MAX), "not 9223372036854775807"));
  EXPECT(refused(SHAPE(PAST, -1), "from 0 to 9, not -1"));
  EXPECT(refused(SHAPE(A, 3, 3), "(n) of input a must be one of 1, 2, 5, not 3"));
  EXPECT(refused(SHAPE(GRID, 2, 6), "from 4 to 16 in steps of 4, not 6"));
  EXPECT(refused(SHAPE(GRID, 3, 8), "axis 0 of input grid must be 2, not 3"));
  EXPECT(refused(SHAPE(GRID, 8), "input grid has rank 2, not 1"));
  EXPECT(refused(SHAPE(5, 1), "there is no index 5"));
  EXPECT(refused(cd_model_set_input_shape(model, B, NULL, 1), "the shape is NULL"));
  EXPECT(refused(cd_model_set_input_shape(NULL, B, NULL, 0), "the handle is NULL"));
  EXPECT(cd_model_run(model) == CD_OK); /* None of those changed anything. */

  EXPECT(SHAPE(B, 4) == CD_OK);
  EXPECT(refused(cd_model_set_input(model, B, counting, 12), "b has 16 bytes"));
  set_inputs();
  EXPECT(refused(cd_model_run(model), "t is 3 in input a and 4 in input b"));
  EXPECT(SHAPE(A, 2, 4) == CD_OK);
  set_inputs();
  EXPECT(refused(cd_model_run(model),
                 "is 5 in input mask, and must be 6: p is 2 in input past, and t is 4 in input a"));
  run_at(2, 4, 2, 8);
}

static void bindings(void) {
  static _Alignas(CD_ALIGNMENT) float total[8];
  EXPECT(cd_model_bind_output(model, 0, total, sizeof total) == CD_OK);
  for (int t = 3; t <= 8; t += 5) {
    run_at(1, t, 0, 4);
    EXPECT(cd_model_bind_input(model, B, counting + 16, 4 * (size_t)t) == CD_OK);
    EXPECT(cd_model_run(model) == CD_OK && cd_model_output_in_place(model, 0));
    EXPECT(total[t - 1] == counting[t - 1] + counting[16 + t - 1]);
  }
  EXPECT(SHAPE(B, 9) == CD_OK && SHAPE(B, 8) == CD_OK);
  EXPECT(failed(cd_model_run(model), CD_ERROR_STATE, "input b is not set"));
  EXPECT(SHAPE(A, 2, 8) == CD_OK);
  set_inputs();
  EXPECT(refused(cd_model_run(model), "total has 64 bytes, and the buffer has 32"));
}

static void memory(void) {
  for (int t = 1; t < kLongest; t += t / 8 + 1) {
    run_at(2, t, t % 10, 8);
    const int before = allocations;
    run_at(2, t, t % 10, 8);
    EXPECT(allocations == before);
  }
  run_at(5, kLongest, 9, 16);
  const long held = bytes_held();
  EXPECT(allocations > 0 && held < 2 * 13 * 4 * kLongest); /* Its tensors hold 13 t floats. */
  allocations = 0;
  for (int i = 1; i < 100; ++i) run_at(i % 2 ? 5 : 1, i * 7919 % kLongest, i % 10, 4);
  EXPECT(allocations == 0 && bytes_held() < held + 4096);
}

static cd_status run_ones(int64_t rows, int64_t columns) {
  EXPECT(cd_model_set_input(model, 0, (int64_t[]){rows, columns}, 16) == CD_OK);
  return cd_model_run(model);
}

static void absurd(void) {
  const int64_t sides[] = {1 << 19, 1 << 30, INT64_C(1) << 40, INT64_MAX};
  for (size_t i = 0; i < sizeof sides / sizeof *sides; ++i) {
    EXPECT(failed(run_ones(sides[i], sides[i]), CD_ERROR_MEMORY, "cannot run ones"));
    EXPECT(cd_model_get_output(model, 0, result, sizeof result) == CD_ERROR_STATE);
    EXPECT(run_ones(2, 3) == CD_OK && read_output(0) == 6 && result[5] == 1);
  }
  EXPECT(run_ones(0, 3) == CD_OK && read_output(0) == 0);
}

static void frames(void) {
  const uint8_t pixel[] = {10, 20, 30};
  const cd_image image = {sizeof image, CD_PIXEL_RGB, 1, 1, .planes = {{pixel, sizeof pixel}}};
  for (int side = 40; side > 0; side -= 13) {
    cd_image_mapping mapping;
    EXPECT(SHAPE(0, 1, 3, side, 8) == CD_OK);
    EXPECT(cd_model_set_image(model, 0, &image, &mapping) == CD_OK && mapping.yy == 1.0 / side);
    EXPECT(cd_model_run(model) == CD_OK && read_output(0) == (size_t)(24 * side));
    for (int i = 0; i < 24 * side; ++i) EXPECT(result[i] == -pixel[i / (8 * side)]);
  }
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {{"axes", axes},         {"sizes", sizes},   {"mistakes", mistakes},
               {"bindings", bindings}, {"memory", memory}, {"absurd", absurd},
               {"frames", frames}};
  for (int i = 0; i < kRoom; ++i) counting[i] = (float)(i % 101);
  EXPECT(argc == 3 && cd_model_open(argv[2], &model) == CD_OK);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    if (strcmp(argv[1], cases[i].name) != 0) continue;
    cases[i].run();
    cd_model_close(model);
    return 0;
  }
  return 2;
}
