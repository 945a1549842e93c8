// Takes the folder of the fixed-size models, and that of the others.
#include <array>
#include <crossdeploy.hpp>
#include <cstdio>
#include <cstdlib>
#include <utility>

#define EXPECT(condition)                               \
  if (!(condition)) {                                   \
    std::printf("line %d: %s\n", __LINE__, #condition); \
    std::exit(1);                                       \
  }

using crossdeploy::Model;

static_assert(!std::is_copy_constructible<Model>::value, "a model has one owner");
static_assert(std::is_nothrow_move_constructible<Model>::value, "a vector can hold models");

template <typename Action>
bool Fails(cd_status status, const char* words, Action action) {
  try {
    action();
  } catch (const crossdeploy::Error& error) {
    return error.status() == status && std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

static void Tensors(const std::string& models) {
  Model first(models + "/sum.so");
  Model model = std::move(first);
  EXPECT(Fails(CD_ERROR_ARGUMENT, "NULL", [&] { first.run(); }));
  EXPECT(model.name() == "sum" && model.input_count() == 2 && model.input_info(0).rank == 3);
  EXPECT(Fails(CD_ERROR_STATE, "is not set", [&] { model.run(); }));
  model.set_threads(1);
  model.set_input(0, std::vector<float>(24, 1));
  model.set_input(model.input_index("b=1"), std::array<float, 4>{{1, 2, 3, 4}});
  model.run();
  EXPECT(model.output<float>(model.output_index("the\"total")).at(23) == 5);

  alignas(CD_ALIGNMENT) float b[4] = {0, 0, 0, 9}, total[24] = {};
  model.bind_input(1, b, sizeof b);
  model.bind_output(0, total, sizeof total);
  model.run();
  EXPECT(total[23] == 10);

  EXPECT(Fails(CD_ERROR_ARGUMENT, "holds float32, not int32", [&] { model.output<int>(0); }));
  EXPECT(
      Fails(CD_ERROR_ARGUMENT, "not float64", [&] { model.set_input(1, std::vector<double>(2)); }));
  EXPECT(
      Fails(CD_ERROR_ARGUMENT, "has 16 bytes", [&] { model.set_input(1, std::vector<float>(3)); }));
  EXPECT(Fails(CD_ERROR_ARGUMENT, "no index 7", [&] { model.output_info(7); }));
  EXPECT(Fails(CD_ERROR_LOAD, "none.so", [&] { Model missing(models + "/none.so"); }));

  model = Model(models + "/pick.so");
  model.set_input(0, std::vector<float>(6, 0));
  model.run();
  EXPECT(model.output<std::int64_t>(0).empty());
}

static void Frames(const std::string& models) {
  Model model(models + "/pixels.so");
  std::vector<unsigned char> pixels(12 * 8 * 3);
  for (std::size_t i = 0; i < pixels.size(); i += 3) pixels[i] = 200;
  const cd_image frame = crossdeploy::image(CD_PIXEL_BGR, 12, 8, pixels.data(), pixels.size());
  EXPECT(model.set_image(0, frame).xx == 2);
  model.run();
  const std::vector<float> scores = model.output<float>(0);
  EXPECT(scores.at(0) < 1 && scores.at(2) > 199 && model.labels().at(0) == "red");
}

static void Shapes(const std::string& models) {
  Model model(models + "/noise.so");
  EXPECT(model.input_axis(0, 0).max == 100);
  EXPECT(Fails(CD_ERROR_ARGUMENT, "not 101", [&] { model.set_input_shape(0, {101}); }));
  model.set_input_shape(0, {5});
  model.set_input(0, std::vector<float>(5));
  const auto draw = [&](std::uint64_t seed) {
    model.set_seed(seed);
    model.run();
    return model.output<float>(0);
  };
  EXPECT(draw(1).size() == 5 && draw(1) == draw(1) && draw(1) != draw(2));
}

int main(int, char** words) {
  Tensors(words[1]);
  Frames(words[1]);
  Shapes(words[2]);
  std::puts("passed");
}
