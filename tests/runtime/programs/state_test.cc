// State through the C++ wrapper, where buffers are bound. Takes stream.so and decoder.so.
#include <crossdeploy.hpp>
#include <cstring>

#include "expect.h"

namespace {

void BoundBuffersDoNotBecomeTheState(const char* path) {
  crossdeploy::Model model(path);
  EXPECT(cd_model_state_count(model.get()) == 3);
  alignas(CD_ALIGNMENT) float x[16] = {5}, sum[16], change[16];
  const std::int64_t i[] = {1, 2};
  EXPECT(cd_model_set_input(model.get(), model.input_index("i"), i, sizeof i) == CD_OK);
  EXPECT(cd_model_bind_input(model.get(), model.input_index("x"), x, sizeof x) == CD_OK);
  EXPECT(cd_model_bind_output(model.get(), 0, sum, sizeof sum) == CD_OK);
  EXPECT(cd_model_bind_output(model.get(), 1, change, sizeof change) == CD_OK);
  model.run();
  x[0] = 7;
  sum[1] = -100;
  model.peek();
  model.run();
  EXPECT(sum[1] == 8 && change[0] == 2 && cd_model_output_in_place(model.get(), 1));
  model.reset();
  model.run();
  EXPECT(sum[1] == 4 && change[0] == 7);
}

// This failure comes after the model's own code has run to its end.
void AnOutputThatDoesNotFitLeavesTheState(const char* path) {
  crossdeploy::Model model(path);
  const std::int64_t ones[] = {1, 1};
  for (std::size_t index : {0, 1}) {
    model.set_input_shape(index, {1, 2});
    EXPECT(cd_model_set_input(model.get(), index, ones, sizeof ones) == CD_OK);
  }
  alignas(CD_ALIGNMENT) float logits[2 * 37];
  EXPECT(cd_model_bind_output(model.get(), 0, logits, sizeof logits / 2) == CD_OK);
  EXPECT(cd_model_run(model.get()) == CD_ERROR_ARGUMENT);
  EXPECT(cd_model_bind_output(model.get(), 0, logits, sizeof logits) == CD_OK);
  EXPECT(cd_model_run(model.get()) == CD_OK);
  EXPECT(cd_model_run(model.get()) == CD_ERROR_ARGUMENT);
  EXPECT(std::strstr(cd_last_error(), "past_sequence_length is 2 in the state") != nullptr);
}

}  // namespace

int main(int, char** argv) {
  EXPECT(cd_model_reset(nullptr) == CD_ERROR_ARGUMENT);
  BoundBuffersDoNotBecomeTheState(argv[1]);
  AnOutputThatDoesNotFitLeavesTheState(argv[2]);
}
