/* JPEG and PNG, through stb_image. */
#ifndef CROSSDEPLOY_RUNNER_DECODER_H_
#define CROSSDEPLOY_RUNNER_DECODER_H_

#include <stdint.h>
#include <stdio.h>

typedef struct {
  uint8_t* samples; /* the caller's to free */
  int width;
  int height;
  int channels; /* grey, grey with alpha, RGB or RGBA */
} Pixels;

/* Fails if the file is damaged, cut short or too large. `path` is for messages. */
Pixels decode(FILE* file, const char* path);

#endif /* CROSSDEPLOY_RUNNER_DECODER_H_ */
