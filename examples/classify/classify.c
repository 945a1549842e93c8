/* Prints the likeliest classes of a photo. The model is found beside the program, so the bundle
 * runs from any folder. */
#include <crossdeploy.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* It needs stdio.h first. */
#include <jpeglib.h>

enum { kShown = 5 };

static _Noreturn void fail(const char* subject, const char* cause) {
  fprintf(stderr, "classify: %s: %s\n", subject, cause);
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

/* On an error, libjpeg prints it and ends the program. */
static void set_photo(cd_model* model, const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) fail(path, strerror(errno));
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
  jpeg_create_decompress(&jpeg);
  jpeg_stdio_src(&jpeg, file);
  jpeg_read_header(&jpeg, TRUE);
  jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);

  const size_t row_size = 3 * (size_t)jpeg.output_width;
  JSAMPLE* pixels = allocate(jpeg.output_height, row_size);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = pixels + jpeg.output_scanline * row_size;
    jpeg_read_scanlines(&jpeg, &row, 1);
    if (errors.num_warnings != 0) fail(path, "it is damaged or cut short");
  }
  const cd_image image = {
      .struct_size = sizeof image,
      .format = CD_PIXEL_RGB,
      .width = (int)jpeg.output_width,
      .height = (int)jpeg.output_height,
      .planes = {{.data = pixels, .size = jpeg.output_height * row_size}},
  };
  check(cd_model_set_image(model, 0, &image, NULL));

  free(pixels);
  jpeg_destroy_decompress(&jpeg);
  fclose(file);
}

static size_t largest(const float* values, size_t count) {
  size_t best = 0;
  for (size_t i = 1; i < count; ++i) best = values[i] > values[best] ? i : best;
  return best;
}

static void print_likeliest(const cd_model* model) {
  const cd_tensor_info* output = cd_model_output_info(model, 0);
  const size_t count = output->size / sizeof(float);
  float* scores = allocate(count, sizeof *scores);
  check(cd_model_get_output(model, 0, scores, output->size));
  const float top = scores[largest(scores, count)];
  float sum = 0;
  for (size_t i = 0; i < count; ++i) sum += scores[i] = expf(scores[i] - top);
  for (int rank = 0; rank < kShown; ++rank) {
    const size_t best = largest(scores, count);
    printf("%5.1f%%  %s\n", 100 * scores[best] / sum, cd_model_label(model, best));
    scores[best] = -1;
  }
  free(scores);
}

int main(int argc, char** argv) {
  if (argc != 2) fail("usage", "classify PHOTO.jpg");
  cd_model* model;
  check(cd_model_open(in_models_folder("resnet18.so"), &model));
  set_photo(model, argv[1]);
  check(cd_model_run(model));
  print_likeliest(model);
  cd_model_close(model);
  return 0;
}
