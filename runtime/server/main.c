#include <crossdeploy.h>
#include <stdio.h>
#include <string.h>

#include "entry.h"

int main(int argc, char** argv) {
  if (argc > 1 && strcmp(argv[argc - 1], "--version") == 0) {
    printf("tvm_rpc %s\n", *cd_bundle_version() ? cd_bundle_version() : "(no version)");
    return 0;
  }
  return cd_private_rpc_main(argc, argv);
}
