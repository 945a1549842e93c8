#ifndef CROSSDEPLOY_RUNNER_EXIF_H_
#define CROSSDEPLOY_RUNNER_EXIF_H_

#include <stdio.h>

/* The Exif orientation of a JPEG or PNG file, from 1 to 8. It is 1, upright, if the file has none.
 */
int exif_orientation(FILE* file);

#endif /* CROSSDEPLOY_RUNNER_EXIF_H_ */
