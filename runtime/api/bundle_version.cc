// One build of the runtime serves every bundle and version, so the version is read, not compiled
// in.
#include <crossdeploy.h>
#include <dlfcn.h>

#include <cstdio>
#include <string>
#include <string_view>

namespace crossdeploy {
namespace {

struct BundleVersion {
  char text[65] = "";
};

// The manifest has one key to a line, and only its own keys are indented by just two spaces.
BundleVersion ReadBundleVersion() {
  static const char kInThisLibrary = 0;
  BundleVersion version;
  Dl_info library;
  if (dladdr(&kInThisLibrary, &library) == 0) return version;
  const std::string path = library.dli_fname;
  const std::string manifest = path.substr(0, path.rfind('/') + 1) + "../manifest.json";
  FILE* file = std::fopen(manifest.c_str(), "re");
  if (file == nullptr) return version;
  for (char line[256]; std::fgets(line, sizeof line, file) != nullptr;) {
    if (std::string_view(line).starts_with("  \"version\"")) {
      if (std::sscanf(line, " \"version\": \"%64[^\"]", version.text) == 1) break;
    }
  }
  std::fclose(file);
  return version;
}

}  // namespace
}  // namespace crossdeploy

const char* cd_bundle_version(void) {
  static const crossdeploy::BundleVersion version = crossdeploy::ReadBundleVersion();
  return version.text;
}
