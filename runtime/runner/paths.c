#define _DEFAULT_SOURCE

#include "paths.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fail.h"

Path format_path(const char* format, ...) {
  Path path;
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(path.text, sizeof path.text, format, arguments);
  va_end(arguments);
  if (length < 0 || (size_t)length >= sizeof path.text) fail("too long: %.80s...", path.text);
  return path;
}

/* The length of a name without its ".so". */
static int stem_length(const char* name) {
  const int length = (int)strlen(name);
  return length > 3 && strcmp(name + length - 3, ".so") == 0 ? length - 3 : length;
}

static bool names_library(const char* name) { return name[stem_length(name)] != '\0'; }

static int is_model(const struct dirent* entry) { return names_library(entry->d_name); }

static bool is_path(const char* model) {
  return model != NULL &&
         (strchr(model, '/') || (names_library(model) && access(model, F_OK) == 0));
}

/* The running file is bin/model_run or, where the bundle brings its own glibc, lib/<loader>. */
Path find_bundle(const char* model, const char* program) {
  Path self;
  if (is_path(model)) {
    if (realpath(model, self.text) == NULL) fail("cannot read %s: %s", model, strerror(errno));
  } else if (realpath("/proc/self/exe", self.text) == NULL &&
             realpath(program, self.text) == NULL) {
    fail("cannot tell where the bundle is; give --model the path of a .so file");
  }
  for (int level = 0; level < 2; ++level) {
    char* slash = strrchr(self.text, '/');
    if (slash != NULL) *slash = '\0';
  }
  return self;
}

Path find_model(const char* model, const char* program) {
  if (is_path(model)) return format_path("%s", model);
  const Path folder = format_path("%s/models", find_bundle(NULL, program).text);
  if (model != NULL) {
    const Path path = format_path("%s/%.*s.so", folder.text, stem_length(model), model);
    if (access(path.text, F_OK) == 0) return path;
  }

  struct dirent** entries;
  const int count = scandir(folder.text, &entries, is_model, alphasort);
  if (count <= 0) {
    fail("%s holds no model; build with model=NAME, or give --model the path of a .so file",
         folder.text);
  }
  if (model == NULL && count == 1) {
    const Path path = format_path("%s/%s", folder.text, entries[0]->d_name);
    free(entries[0]);
    free(entries);
    return path;
  }
  Path names = {""};
  for (int i = 0; i < count; ++i) {
    const char* name = entries[i]->d_name;
    names = format_path("%s%s%.*s", names.text, i != 0 ? ", " : "", stem_length(name), name);
  }
  if (model == NULL) fail("this bundle has several models; choose with --model: %s", names.text);
  fail("this bundle has no model '%s'; it has: %s", model, names.text);
}

static Path sample_path(const Path* model, size_t index) {
  return format_path("%.*s.sample/%zu.npy", stem_length(model->text), model->text, index);
}

bool has_sample(const Path* model, size_t index) {
  return access(sample_path(model, index).text, F_OK) == 0;
}

Path find_sample(const Path* model, size_t index) {
  const Path path = sample_path(model, index);
  if (!has_sample(model, index)) fail("there is no sample %s; give --input FILE", path.text);
  return path;
}

void make_folder(const char* folder) {
  Path path = format_path("%s/", folder);
  for (char* slash = path.text; (slash = strchr(slash + 1, '/')) != NULL;) {
    *slash = '\0';
    if (access(path.text, F_OK) != 0 && mkdir(path.text, 0777) != 0 && errno != EEXIST) {
      fail("cannot make the folder %s: %s", path.text, strerror(errno));
    }
    *slash = '/';
  }
}
