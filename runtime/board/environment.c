/* Sets the board file's `environment` when a library that opens a driver is loaded. */
#include <stdlib.h>
#include <string.h>

/* Names and values in turn, each ending in a zero. They arrive as numbers, so any text is safe. */
static const unsigned char variables[] = {CD_ENVIRONMENT};

__attribute__((constructor)) static void set_environment(void) {
  const char* start = (const char*)variables;
  for (const char* name = start; name < start + sizeof variables;) {
    const char* value = name + strlen(name) + 1;
    setenv(name, value, 0); /* what the process was started with wins */
    name = value + strlen(value) + 1;
  }
}
