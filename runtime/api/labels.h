// The names of a model's classes.
#ifndef CROSSDEPLOY_API_LABELS_H_
#define CROSSDEPLOY_API_LABELS_H_

#include <dlfcn.h>

#include <cstdio>
#include <string>
#include <vector>

#include "library.h"

namespace crossdeploy {

// Models from before API version 3 keep their labels only in NAME.labels.txt, beside NAME.so.
inline std::string LabelsBeside(const Library& library) {
  Dl_info found;
  if (dladdr(dlsym(library.get(), "cd_model_description"), &found) == 0) return "";
  const std::string own = found.dli_fname;
  const std::string path = own.substr(0, own.rfind(".so")) + ".labels.txt";
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string text;
  char block[4096];
  while (const size_t size = file ? std::fread(block, 1, sizeof block, file.get()) : 0) {
    text.append(block, size);
  }
  return text;
}

// Each label ends with a newline.
inline std::vector<std::string> ReadLabels(const Library& library) {
  const auto* embedded = static_cast<const char*>(dlsym(library.get(), "cd_model_labels"));
  const std::string text = embedded != nullptr ? embedded : LabelsBeside(library);
  std::vector<std::string> labels;
  for (size_t start = 0, end; (end = text.find('\n', start)) != std::string::npos;
       start = end + 1) {
    labels.push_back(text.substr(start, end - start));
  }
  return labels;
}

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_LABELS_H_
