#include "decoder.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "crossdeploy.h"
#include "fail.h"

enum { kMaxPixels = 1 << 27, kSpareBytes = 1 << 20 };

/* A PNG's data may unpack to far more than its pixels need, and stb_image would follow it. */
static uint64_t largest_block = kSpareBytes;

static void* limited_realloc(void* block, size_t size) {
  return size <= largest_block ? realloc(block, size) : NULL;
}

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_NO_THREAD_LOCALS
#define STBI_MALLOC(size) limited_realloc(NULL, size)
#define STBI_REALLOC limited_realloc
#define STBI_FREE free
#include <stb_image.h>

typedef struct {
  FILE* file;
  const char* path;
} Reader;

static _Noreturn void fail_as_cut_short(const char* path) {
  fail("cannot read %s: the file is cut short; copy it again", path);
}

/* Left to itself, stb_image makes up the missing part of a JPEG. */
static int read_bytes(void* context, char* data, int size) {
  const Reader* reader = context;
  const size_t count = fread(data, 1, (size_t)size, reader->file);
  if (count == 0 && size != 0) fail_as_cut_short(reader->path);
  return (int)count;
}

static void skip_bytes(void* context, int count) {
  fseek(((Reader*)context)->file, count, SEEK_CUR);
}

/* Never true, so that stb_image reads on, and read_bytes sees the end. */
static int at_end(void* context) {
  (void)context;
  return false;
}

static _Noreturn void fail_as_too_large(const char* path) {
  fail("cannot read %s: it has over %d million pixels, or over %d on a side; make it smaller", path,
       kMaxPixels / 1000000, CD_MAX_IMAGE_SIDE);
}

Pixels decode(FILE* file, const char* path) {
  const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, at_end};
  Reader reader = {file, path};
  Pixels pixels = {NULL, 0, 0, 0};
  rewind(file);
  largest_block = kSpareBytes;
  /* If the header is wrong, decoding says better why. */
  if (stbi_info_from_callbacks(&callbacks, &reader, &pixels.width, &pixels.height, NULL)) {
    const uint64_t count = (uint64_t)pixels.width * (uint64_t)pixels.height;
    if (count > kMaxPixels || pixels.width > CD_MAX_IMAGE_SIDE ||
        pixels.height > CD_MAX_IMAGE_SIDE) {
      fail_as_too_large(path);
    }
    /* Up to 8 bytes for a pixel, in buffers that grow by doubling. A JPEG is padded to whole
     * blocks. */
    largest_block += 20 * count + 128 * (uint64_t)(pixels.width + pixels.height);
  }
  rewind(file);
  pixels.samples = stbi_load_from_callbacks(&callbacks, &reader, &pixels.width, &pixels.height,
                                            &pixels.channels, 0);
  if (pixels.samples != NULL) return pixels;

  const char* reason = stbi_failure_reason() != NULL ? stbi_failure_reason() : "";
  if (strcmp(reason, "outofdata") == 0) fail_as_cut_short(path);
  if (strcmp(reason, "too large") == 0) fail_as_too_large(path);
  if (strcmp(reason, "outofmem") == 0)
    fail("cannot read %s: it unpacks to more than there is room for", path);
  fail("cannot read %s: it is damaged, or a rare kind of JPEG or PNG; save it again", path);
}
