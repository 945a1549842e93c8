#ifndef CROSSDEPLOY_API_LIBRARY_H_
#define CROSSDEPLOY_API_LIBRARY_H_

#include <memory>
#include <string>

namespace crossdeploy {

// A handle from dlopen.
using Library = std::shared_ptr<void>;

// Loads a shared library and binds all its symbols, or throws a Failure. Unlike dlopen alone, it
// survives a file that was cut short, says so when one was built for another machine, and loads
// the file that is at `path` now, even if an earlier one from there is still open.
Library OpenLibrary(const std::string& path);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_LIBRARY_H_
