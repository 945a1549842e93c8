// Runs the runtime's image code alone, on the cases that test_frames.py writes to its standard
// input. A case is a line of settings, then the bytes of each buffer. The answer is a line, then
// the input.
#include "api/image.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "api/failure.h"
#include "expect.h"

static size_t allocations = 0;

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

static std::string Word() {
  char word[64];
  EXPECT(std::scanf("%63s", word) == 1);
  return word;
}

static double Real() { return std::stod(Word()); }
static int Integer() { return std::stoi(Word()); }
static size_t Size() { return std::stoull(Word()); }

static std::vector<double> Reals() {
  std::vector<double> values(Size());
  for (double& value : values) value = Real();
  return values;
}

static void RunFrame(crossdeploy::Preprocessor& preprocessor, size_t input_size) {
  cd_image image{sizeof image, Integer(), Integer(), Integer(),
                 Integer(),    Integer(), Integer(), {}};
  // Each buffer is exactly as large as it need be, so that ASan sees any read beyond it.
  std::vector<std::vector<char>> buffers(Size());
  for (auto& buffer : buffers) buffer.resize(Size());
  for (cd_plane& plane : image.planes) {
    const int buffer = Integer(), offset = Integer();
    plane = {buffer < 0 ? nullptr : buffers[buffer].data() + offset, Size(), Size(), Size()};
  }
  EXPECT(std::getchar() == '\n');
  for (auto& buffer : buffers) EXPECT(std::fread(buffer.data(), buffer.size(), 1, stdin) == 1);

  std::vector<char> first(input_size, 1), second(input_size, 2);
  try {
    const cd_image_mapping m = preprocessor.Apply(image, first.data());
    const size_t before = allocations;
    preprocessor.Apply(image, second.data());
    EXPECT(allocations == before);
    EXPECT(first == second);
    std::printf("%.17g %.17g %.17g %.17g %.17g %.17g\n", m.xx, m.xy, m.x0, m.yx, m.yy, m.y0);
    std::fwrite(first.data(), 1, input_size, stdout);
  } catch (const crossdeploy::Failure& failure) {
    EXPECT(first == std::vector<char>(input_size, 1));
    std::printf("error %d: %s\n", failure.status, failure.what());
  }
}

int main() {
  for (int cases = Integer(); cases > 0; --cases) {
    const crossdeploy::ImageSpec spec{Word(),    Word(), Word(),  Word(), Integer(),
                                      Integer(), Real(), Reals(), Reals()};
    const std::string dtype = Word();
    const size_t element_size = Size();
    std::vector<int64_t> shape(spec.layout.size());
    size_t size = element_size;
    for (int64_t& length : shape) size *= length = Integer();
    const auto preprocessor = MakePreprocessor(
        spec, {"x", dtype.c_str(), element_size, shape.size(), shape.data(), size});
    for (int frames = Integer(); frames > 0; --frames) RunFrame(*preprocessor, size);
  }
}
