#ifndef CROSSDEPLOY_RUNNER_PHOTO_H_
#define CROSSDEPLOY_RUNNER_PHOTO_H_

#include <stdbool.h>
#include <stdio.h>

#include "crossdeploy.h"

/* Whether a file that starts with this byte is a JPEG or PNG, rather than a .npy file. */
bool starts_photo(int first_byte);

/* Sets an input from a JPEG or PNG file, read as the build machine reads it: turned as its Exif
 * data says, and with white behind any transparency. Fails rather than return an error. */
void set_photo(cd_model* model, size_t index, FILE* file, const char* path);

#endif /* CROSSDEPLOY_RUNNER_PHOTO_H_ */
