#ifndef CROSSDEPLOY_RUNNER_SHA256_H_
#define CROSSDEPLOY_RUNNER_SHA256_H_

#include <stdbool.h>
#include <stdio.h>

enum { kDigestLength = 64 };

/* Stores the SHA-256 of the rest of a file, in lower-case hexadecimal. Returns false, with errno
 * set, if the file cannot be read. */
bool sha256_of_file(FILE* file, char digest[kDigestLength + 1]);

#endif /* CROSSDEPLOY_RUNNER_SHA256_H_ */
