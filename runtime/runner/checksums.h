#ifndef CROSSDEPLOY_RUNNER_CHECKSUMS_H_
#define CROSSDEPLOY_RUNNER_CHECKSUMS_H_

#include "paths.h"

/* Compares a bundle's files with its SHA256SUMS. Names each one that differs, and then fails. */
void check_bundle(const Path* bundle);

#endif /* CROSSDEPLOY_RUNNER_CHECKSUMS_H_ */
