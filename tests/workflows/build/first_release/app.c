/* Written against version 2 of the API, and compiled with that version's header. */
#include <crossdeploy.h>
#include <stdio.h>

#if CD_API_VERSION != 2
#error "the header of the first release is needed"
#endif

int main(int argc, char** argv) {
  static float photo[3 * 16 * 16], scores[4];
  for (size_t i = 0; i < sizeof photo / sizeof *photo; ++i) photo[i] = (float)(i % 7) / 3 - 1;
  cd_model* model;
  if (argc != 2 || cd_api_version() < CD_API_VERSION) return 2;
  if (cd_model_open(argv[1], &model) != CD_OK ||
      cd_model_set_input(model, 0, photo, sizeof photo) != CD_OK || cd_model_run(model) != CD_OK ||
      cd_model_get_output(model, 0, scores, sizeof scores) != CD_OK) {
    fprintf(stderr, "%s\n", cd_last_error());
    return 1;
  }
  const cd_tensor_info* output = cd_model_output_info(model, 0);
  printf("%s %s %zu %zu:", output->name, output->dtype, output->rank, output->size);
  for (int i = 0; i < output->shape[1]; ++i) printf(" %f", scores[i]);
  printf("\n");
  cd_model_close(model);
  return 0;
}
