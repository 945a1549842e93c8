#include "checksums.h"

#include <errno.h>
#include <string.h>

#include "fail.h"
#include "sha256.h"

/* What is wrong with a file, or NULL. */
static const char* problem_of(const char* path, const char* expected) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) return strerror(errno);
  char found[kDigestLength + 1];
  const char* problem = sha256_of_file(file, found) ? NULL : strerror(errno);
  fclose(file);
  if (problem == NULL && strncmp(found, expected, kDigestLength) != 0) return "it has changed";
  return problem;
}

void check_bundle(const Path* bundle) {
  const Path list = format_path("%s/SHA256SUMS", bundle->text);
  FILE* sums = fopen(list.text, "rb");
  if (sums == NULL) {
    fail(
        "cannot read %s: %s; unpack the whole archive, or check a deployed copy by deploying again",
        list.text, strerror(errno));
  }
  size_t count = 0, wrong = 0;
  bool has_manifest = false;
  Path line; /* A digest, two spaces and a name. */
  for (; fgets(line.text, sizeof line.text, sums) != NULL; ++count) {
    line.text[strcspn(line.text, "\r\n")] = '\0';
    if (strspn(line.text, "0123456789abcdef") != kDigestLength ||
        strlen(line.text) < kDigestLength + 3) {
      fail("line %zu of %s is damaged; copy the bundle again", count + 1, list.text);
    }
    const char* name = line.text + kDigestLength + 2;
    has_manifest |= strcmp(name, "manifest.json") == 0;
    const char* problem = problem_of(format_path("%s/%s", bundle->text, name).text, line.text);
    if (problem == NULL) continue;
    fprintf(stderr, "%s: %s\n", name, problem);
    ++wrong;
  }
  fclose(sums);
  if (!has_manifest) fail("%s is cut short; copy the bundle again", list.text);
  if (wrong != 0) {
    fail("%zu of %zu files %s not as SHA256SUMS says; copy the bundle again", wrong, count,
         wrong == 1 ? "is" : "are");
  }
  printf("all %zu files are as SHA256SUMS says\n", count);
}
