#include "scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "socket.h"

namespace crossdeploy {
namespace {

// Returns the folder's full path, or throws the reason why it will not do.
std::string CheckWorkDir(const char* folder) {
  char path[PATH_MAX];
  struct statvfs mount;
  if (realpath((folder + std::string("/")).c_str(), path) == nullptr ||
      access(path, W_OK | X_OK) != 0) {
    ThrowErrno(folder);
  }
  if (statvfs(path, &mount) == 0 && (mount.f_flag & ST_NOEXEC)) {
    throw std::runtime_error(folder + std::string(": mounted noexec, so modules cannot run there"));
  }
  return path;
}

void RemoveTree(const std::string& path) {
  const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
    std::remove(entry);
    return 0;
  };
  nftw(path.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

bool WriteAll(const Fd& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

std::vector<std::string> NamesIn(const std::string& folder) {
  dirent** entries;
  const int count = scandir(folder.c_str(), &entries, nullptr, alphasort);
  if (count < 0) ThrowErrno("cannot list " + folder);
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    const std::string name = entries[i]->d_name;
    if (name != "." && name != "..") names.push_back(name);
    std::free(entries[i]);
  }
  std::free(entries);
  return names;
}

}  // namespace

std::string ChooseWorkDir(const std::string& requested) {
  std::vector<const char*> places = {std::getenv("TMPDIR"), "/tmp", "/data/local/tmp", "."};
  if (!requested.empty()) places = {requested.c_str()};
  std::string reasons;
  for (const char* place : places) {
    if (place == nullptr || *place == '\0') continue;
    try {
      return CheckWorkDir(place);
    } catch (const std::runtime_error& error) {
      reasons += std::string("\n  ") + error.what();
    }
  }
  throw std::runtime_error("there is no place for uploads" + reasons +
                           "\n  fix: give --work-dir a folder where you can write and run files");
}

Scratch::Scratch(const std::string& work_dir) : path_(work_dir + "/tvm_rpc-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) ThrowErrno("cannot make a folder in " + work_dir);
}

Scratch::~Scratch() { RemoveTree(path_); }

std::string Scratch::PathOf(const std::string& name) const {
  // A client may hand back a full path that it got from this function.
  const std::string inside = name.starts_with(path_ + '/') ? name.substr(path_.size() + 1) : name;
  if (inside.starts_with('/') || ('/' + inside + '/').find("/../") != std::string::npos ||
      inside.find('\0') != std::string::npos) {
    throw std::runtime_error("'" + name + "' is outside the session's folder; use a plain name");
  }
  return path_ + '/' + inside;
}

void Scratch::Write(const std::string& name, std::string_view bytes) const {
  const std::string path = PathOf(name);
  for (size_t at = path_.size(); (at = path.find('/', at + 1)) != std::string::npos;) {
    mkdir(path.substr(0, at).c_str(), 0700);
  }
  // A new file, then a rename: the old one may be a module that is loaded.
  const std::string partial = path + ".partial";
  const Fd file(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700));
  if (!file || !WriteAll(file, bytes) || rename(partial.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(partial.c_str());
    errno = cause;
    ThrowErrno("cannot write " + path);
  }
}

void Scratch::Append(const std::string& name, std::string_view bytes) const {
  const std::string path = PathOf(name);
  const Fd file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!file || !WriteAll(file, bytes)) ThrowErrno("cannot write " + path);
}

std::string Scratch::Read(const std::string& name) const {
  const std::string path = PathOf(name);
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts;
  if (!file || fstat(file.get(), &facts) != 0) ThrowErrno("cannot read " + path);
  std::string bytes(static_cast<size_t>(facts.st_size), '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0) ThrowErrno("cannot read " + path);
    if (count == 0) bytes.resize(done);
    done += count;
  }
  return bytes;
}

void Scratch::Remove(const std::string& name) const {
  if (!name.empty()) return RemoveTree(PathOf(name));
  for (const std::string& entry : NamesIn(path_)) RemoveTree(PathOf(entry));
}

std::string Scratch::List(const std::string& name) const {
  std::string joined;
  for (const std::string& entry : NamesIn(PathOf(name))) {
    joined += (joined.empty() ? "" : ",") + entry;
  }
  return joined;
}

}  // namespace crossdeploy
