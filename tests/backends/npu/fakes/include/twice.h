/* The one model that the stand-ins for vendors' runtimes know: from x, y = 2x and z = max(x, 0).
 * Their headers declare only what our engines use. FAKE_NPU=absent acts out a missing device. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kChannels = 3, kPixels = 4 * 6, kElements = kChannels * kPixels, kBytes = 4 * kElements };

static inline void Compute(const float* x, float* y, float* z) {
  for (int i = 0; i < kElements; ++i) {
    y[i] = 2 * x[i];
    z[i] = x[i] > 0 ? x[i] : 0;
  }
}

static inline int Absent(void) { return getenv("FAKE_NPU") != NULL; }

/* Everything that was taken must have been given back when the library goes. */
static int held;
__attribute__((destructor)) static void CheckReleased(void) { assert(held == 0); }
