/* More checks of the C API: camera_test CASE MODEL.so, with the models that bundles.py describes.
 */
#include <crossdeploy.h>
#include <math.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { kWidth = 256, kHeight = 192, kPlane = kWidth * kHeight };

static const char* path;
static _Alignas(CD_ALIGNMENT) float values[3 * kPlane];

static cd_model* open_model(void) {
  cd_model* model;
  EXPECT(cd_model_open(path, &model) == CD_OK);
  return model;
}

/* A square frame of one colour, which leaves bars of 32 pixels on the left and right. */
static cd_image_mapping check_color(cd_model* model, uint8_t red) {
  const uint8_t pixels[4][3] = {{30, 20, red}, {30, 20, red}, {30, 20, red}, {30, 20, red}};
  const cd_image image = {.struct_size = sizeof image,
                          .format = CD_PIXEL_BGR,
                          .width = 2,
                          .height = 2,
                          .planes = {{.data = pixels, .size = sizeof pixels}}};
  cd_image_mapping mapping;
  EXPECT(cd_model_set_image(model, 0, &image, &mapping) == CD_OK);
  EXPECT(cd_model_bind_output(model, 0, values, sizeof values) == CD_OK);
  EXPECT(cd_model_run(model) == CD_OK && cd_model_output_in_place(model, 0));
  EXPECT(values[31] == 9 - 1 && values[32] == red - 1 && values[2 * kPlane + 32] == 30 - 1);
  return mapping;
}

static void frames(void) {
  static _Alignas(CD_ALIGNMENT) float zeros[3 * kPlane];
  cd_model* model = open_model();
  EXPECT(cd_model_bind_input(model, 0, zeros, sizeof zeros) == CD_OK);
  const cd_image_mapping mapping = check_color(model, 200);
  EXPECT(zeros[32] == 0); /* A frame ends the binding, and leaves that memory alone. */
  EXPECT((float)(mapping.xx * 128 + mapping.x0) == 1 &&
         (float)(mapping.yy * 192 + mapping.y0) == 2);

  const cd_image blank = {0};
  EXPECT(cd_model_set_image(model, 0, &blank, NULL) == CD_ERROR_ARGUMENT);
  EXPECT(strstr(cd_last_error(), "struct_size") != NULL);
  EXPECT(cd_model_set_image(model, 0, NULL, NULL) == CD_ERROR_ARGUMENT);
  EXPECT(cd_model_set_image(model, 1, &blank, NULL) == CD_ERROR_ARGUMENT);
  EXPECT(cd_model_run(model) == CD_OK && values[32] == 199);
  cd_model_close(model);
}

static void labels(void) {
  cd_model* model = open_model();
  EXPECT(cd_model_label_count(model) == 3 && cd_model_label(model, 3) == NULL);
  EXPECT(strcmp(cd_model_label(model, 1), "vert \"pr\303\251\"") == 0);
  cd_model_close(model);
}

static void forks(void) {
  cd_model *used = open_model(), *unused = open_model();
  EXPECT(cd_model_set_threads(used, 2) == CD_OK && cd_model_set_threads(unused, 2) == CD_OK);
  check_color(used, 1);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT(cd_model_run(used) == CD_ERROR_STATE && strstr(cd_last_error(), "forked") != NULL);
    cd_model_close(used);
    check_color(unused, 2);
    check_color(open_model(), 3);
    exit(0);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  check_color(used, 4);
}

/* With the model `lookup`. */
static void bad_data(void) {
  cd_model* model = open_model();
  _Alignas(CD_ALIGNMENT) int64_t indices[2] = {3, 0};
  EXPECT(cd_model_bind_input(model, 0, indices, sizeof indices) == CD_OK);
  EXPECT(cd_model_bind_output(model, 0, values, sizeof values) == CD_OK);
  for (int round = 0; round < 4; ++round) {
    indices[1] = 4;
    EXPECT(cd_model_run(model) == CD_ERROR_RUN);
    EXPECT(strstr(cd_last_error(), "cannot run lookup: node 'square': the index 4 is out") != NULL);
    EXPECT(cd_model_get_output(model, 0, values, sizeof values) == CD_ERROR_STATE);
    indices[1] = round;
    EXPECT(cd_model_run(model) == CD_OK && cd_model_output_in_place(model, 0));
    EXPECT(values[0] == 18 && values[1] == 2 * round * round);
  }
  cd_model_close(model);
}

static void expect_the_same_answer(cd_model* model, const void* expected, size_t size) {
  memset(values, 0, size);
  EXPECT(cd_model_run(model) == CD_OK && memcmp(values, expected, size) == 0);
}

/* With any small model that takes frames as pixel / 255, less 0.5, over 0.25: such as `tiny`. */
static void any_back_end(void) {
  static _Alignas(CD_ALIGNMENT) float input[3 * kPlane], white[kPlane], grey[kPlane];
  cd_model* model = open_model();
  const size_t input_size = cd_model_input_info(model, 0)->size;
  const size_t size = cd_model_output_info(model, 0)->size;
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 3 * kPlane; ++i) input[i] = round == 0 ? 2 : 0;
    EXPECT(cd_model_set_input(model, 0, input, input_size) == CD_OK &&
           cd_model_run(model) == CD_OK);
    EXPECT(cd_model_get_output(model, 0, round == 0 ? white : grey, size) == CD_OK);
  }
  EXPECT(memcmp(white, grey, size) != 0);

  const uint8_t pixel = 255;
  const cd_image image = {sizeof image, CD_PIXEL_GRAY, 1, 1, .planes = {{&pixel, 1}}};
  EXPECT(cd_model_bind_output(model, 0, values, size) == CD_OK);
  EXPECT(cd_model_set_image(model, 0, &image, NULL) == CD_OK && cd_model_run(model) == CD_OK);
  for (size_t i = 0; i < size / sizeof(float); ++i) EXPECT(fabsf(values[i] - white[i]) < 1e-3f);
  EXPECT(cd_model_bind_input(model, 0, input, input_size) == CD_OK);
  expect_the_same_answer(model, grey, size);
  for (int i = 0; i < 3 * kPlane; ++i) input[i] = 2;
  expect_the_same_answer(model, white, size);

  const int on_cpu = strstr(cd_model_describe(model), "\"backend\": \"cpu\"") != NULL;
  EXPECT(cd_model_output_in_place(model, 0) == on_cpu);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    cd_model* again;
    EXPECT(on_cpu || cd_model_run(model) == CD_ERROR_STATE);
    EXPECT(cd_model_open(path, &again) == (on_cpu ? CD_OK : CD_ERROR_STATE));
    cd_model_close(model);
    _exit(0);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  cd_model_close(model);
}

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  path = argv[2];
  if (strcmp(argv[1], "frames") == 0) {
    frames();
  } else if (strcmp(argv[1], "labels") == 0) {
    labels();
  } else if (strcmp(argv[1], "bad-data") == 0) {
    bad_data();
  } else if (strcmp(argv[1], "any-back-end") == 0) {
    any_back_end();
  } else {
    forks();
  }
  return 0;
}
