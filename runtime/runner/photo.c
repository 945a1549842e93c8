#include "photo.h"

#include <stdlib.h>

#include "decoder.h"
#include "exif.h"
#include "fail.h"

/* For each Exif orientation, what makes the photo upright. */
static const struct {
  int rotation, mirror;
} kTurns[] = {[1] = {0, 0},  [2] = {0, 1},  [3] = {180, 0}, [4] = {180, 1},
              [5] = {90, 1}, [6] = {90, 0}, [7] = {270, 1}, [8] = {270, 0}};

bool starts_photo(int first_byte) { return first_byte == 0xff || first_byte == 0x89; }

static void put_on_white(uint8_t* samples, size_t size, int channels) {
  for (uint8_t* pixel = samples; pixel < samples + size; pixel += channels) {
    const int alpha = pixel[channels - 1];
    for (int i = 0; i < channels - 1; ++i) {
      pixel[i] = (uint8_t)((pixel[i] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
  }
}

void set_photo(cd_model* model, size_t index, FILE* file, const char* path) {
  if (fseek(file, 0, SEEK_SET) != 0)
    fail("cannot read %s: a photo must be a file, not a pipe", path);
  const Pixels pixels = decode(file, path);
  const size_t size = (size_t)pixels.width * (size_t)pixels.height * (size_t)pixels.channels;
  if (pixels.channels % 2 == 0) put_on_white(pixels.samples, size, pixels.channels);
  const int orientation = exif_orientation(file);
  const cd_image image = {
      .struct_size = sizeof image,
      .format = pixels.channels < 3 ? CD_PIXEL_GRAY : CD_PIXEL_RGB,
      .width = pixels.width,
      .height = pixels.height,
      .rotation = kTurns[orientation].rotation,
      .mirror = kTurns[orientation].mirror,
      .planes = {{.data = pixels.samples, .size = size, .pixel_stride = (size_t)pixels.channels}},
  };
  if (cd_model_set_image(model, index, &image, NULL) != CD_OK)
    fail("%s: %s", path, cd_last_error());
  free(pixels.samples);
}
