/* Feeds the .npy reader damaged copies of the files that it is given, all float32 (2, 3, 4).
 * Prints how many it accepted and refused. Memory errors are for a sanitiser to find. */
#define _DEFAULT_SOURCE

#include <string.h>

#include "expect.h"
#include "npy.h"

enum { kRounds = 20000, kRoom = 2048 };

static size_t below(size_t limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (size_t)(state >> 33) % limit;
}

static size_t damage(char* bytes, size_t size) {
  static const char* const kWords[] = {"'",
                                       "\"",
                                       "(",
                                       ")",
                                       "}",
                                       "True",
                                       "99999999999999999999",
                                       "1, ",
                                       "-1",
                                       "'shape': (), ",
                                       "'descr': '', ",
                                       "\377"};
  const size_t at = below(size < 128 ? size : 128);
  switch (below(4)) {
    case 0:
      bytes[at] = (char)below(256);
      return size;
    case 1:
      return 1 + below(size);
    case 2:
      memmove(bytes + at, bytes + at + 1, size - at - 1);
      return size > 1 ? size - 1 : 1;
    default: {
      const char* word = kWords[below(sizeof kWords / sizeof *kWords)];
      const size_t length = strlen(word);
      for (size_t copies = below(4) ? 1 : below(100); copies-- && size + length <= kRoom;) {
        memmove(bytes + at + length, bytes + at, size - at);
        memcpy(bytes + at, word, length);
        size += length;
        /* Keep the header's stated length right, so that the parser gets to see the words. */
        uint16_t stated;
        memcpy(&stated, bytes + 8, sizeof stated);
        stated += (uint16_t)length;
        memcpy(bytes + 8, &stated, sizeof stated);
      }
      return size;
    }
  }
}

int main(int argc, char** argv) {
  const int64_t shape[] = {2, 3, 4};
  const cd_tensor_info tensor = {"x", "float32", 4, 3, shape, 96};
  void* data = malloc(tensor.size);
  long outcomes[2] = {0, 0};
  for (int i = 1; i < argc; ++i) {
    char original[kRoom] = {0}, bytes[kRoom];
    FILE* seed = fopen(argv[i], "rb");
    const size_t original_size = fread(original, 1, sizeof original, seed);
    fclose(seed);
    for (int round = 0; round < kRounds; ++round) {
      size_t size = original_size;
      memcpy(bytes, original, sizeof bytes);
      for (size_t count = 1 + below(3); count--;) size = damage(bytes, size);
      FILE* file = fmemopen(bytes, size, "rb");
      Text problem;
      NpyHeader header;
      const bool accepted = npy_read_header(file, &header, &problem) &&
                            npy_read_data(file, &header, &tensor, data, &problem);
      EXPECT(accepted == (problem.text[0] == '\0'));
      ++outcomes[accepted];
      fclose(file);
    }
  }
  free(data);
  printf("%ld %ld\n", outcomes[true], outcomes[false]);
}
