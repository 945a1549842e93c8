/* Zig's support library has a stack canary of its own, a constant, which hides the C library's
 * random one in any file that uses that library. This gives it a random value. */
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>

extern uintptr_t __stack_chk_guard;

__attribute__((constructor(101), no_stack_protector)) static void randomise_stack_guard(void) {
  const uintptr_t constant = (uintptr_t)0xff0a << (8 * sizeof(uintptr_t) - 16);
  if (__stack_chk_guard != constant) return; /* it is the C library's, which is read-only */
  uintptr_t random;
  memcpy(&random, (const void*)getauxval(AT_RANDOM), sizeof random);
  __stack_chk_guard = random & ~(uintptr_t)0xff; /* a zero byte first, to stop string functions */
}
