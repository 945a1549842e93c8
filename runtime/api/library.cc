#include "library.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <list>
#include <mutex>

#include "failure.h"

namespace crossdeploy {
namespace {

#if defined(__aarch64__)
constexpr int kMachine = EM_AARCH64;
#elif defined(__arm__)
constexpr int kMachine = EM_ARM;
#elif defined(__riscv)
constexpr int kMachine = EM_RISCV;
#elif defined(__x86_64__)
constexpr int kMachine = EM_X86_64;
#endif

std::string MachineName(int machine) {
  constexpr int kRiscV = 243;  // Old sysroots have no EM_RISCV.
  switch (machine) {
    case EM_AARCH64:
      return "aarch64";
    case EM_ARM:
      return "armv7";
    case kRiscV:
      return "riscv64";
    case EM_X86_64:
      return "x86_64";
    default:
      return "ELF machine " + std::to_string(machine);
  }
}

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};

// The loader maps segments without looking at the file's size, then dies of SIGBUS.
struct stat CheckElf(const std::string& path) {
  const std::unique_ptr<FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  struct stat facts;
  if (!file || fstat(fileno(file.get()), &facts) != 0) {
    throw Failure(CD_ERROR_LOAD, std::strerror(errno));
  }
  ElfW(Ehdr) header;
  if (std::fread(&header, sizeof header, 1, file.get()) != 1 ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_type != ET_DYN) {
    throw Failure(CD_ERROR_LOAD, "it is not a shared library");
  }
  if (header.e_machine != kMachine) {
    throw Failure(CD_ERROR_UNSUPPORTED, "it was built for " + MachineName(header.e_machine) +
                                            ", and this is " + MachineName(kMachine));
  }
  const auto size = static_cast<uint64_t>(facts.st_size);
  bool whole = fseeko(file.get(), header.e_phoff, SEEK_SET) == 0;
  for (int i = 0; whole && i < header.e_phnum; ++i) {
    ElfW(Phdr) segment;
    whole = std::fread(&segment, sizeof segment, 1, file.get()) == 1 &&
            (segment.p_type != PT_LOAD ||
             (segment.p_offset <= size && segment.p_filesz <= size - segment.p_offset));
  }
  if (!whole) throw Failure(CD_ERROR_LOAD, "the file is cut short; copy it again");
  return facts;
}

void* OpenByName(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Failure(CD_ERROR_LOAD, dlerror());
  return handle;
}

// Asked for a name that it has loaded, the loader returns that library without a look at the disk.
// So a file that has taken an open one's place is loaded under another spelling of the path.
class OpenFiles {
 public:
  Library Open(const std::string& path) {
    const struct stat facts = CheckElf(path);
    const std::lock_guard lock(mutex_);
    std::string name = path;
    while (std::any_of(files_.begin(), files_.end(),
                       [&](const File& file) { return file.name == name; })) {
      name.insert(name.rfind('/'), "/.");
    }
    for (const File& file : files_) {
      if (file.facts.st_dev != facts.st_dev || file.facts.st_ino != facts.st_ino) continue;
      if (file.facts.st_size != facts.st_size || file.facts.st_mtime != facts.st_mtime ||
          file.facts.st_mtim.tv_nsec != facts.st_mtim.tv_nsec) {
        throw Failure(CD_ERROR_LOAD,
                      "it was changed while it was open; write a new model under another name, "
                      "and then rename it");
      }
      if (Library open = file.library.lock()) return open;
      name = file.name;  // Another thread is about to close it.
    }
    std::list<File> added{{name, facts, {}}};
    const auto closer = std::make_shared<Closer>();
    closer->handle = OpenByName(name);
    closer->entry = added.begin();
    closer->owner = this;
    files_.splice(files_.end(), added);
    const Library library(closer, closer->handle);
    closer->entry->library = library;
    return library;
  }

 private:
  struct File {
    std::string name;
    struct stat facts;
    std::weak_ptr<void> library;
  };

  struct Closer {
    ~Closer() {
      if (owner == nullptr) return;
      const std::lock_guard lock(owner->mutex_);
      dlclose(handle);
      owner->files_.erase(entry);
    }

    void* handle = nullptr;
    std::list<File>::iterator entry;
    OpenFiles* owner = nullptr;
  };

  std::mutex mutex_;
  std::list<File> files_;  // One entry for each dlopen that has not been closed.
};

}  // namespace

Library OpenLibrary(const std::string& path) {
  // The loader finds these itself: a bare name, and a file inside an APK ("base.apk!/lib/...").
  if (path.find('/') == std::string::npos || path.find("!/") != std::string::npos) {
    return Library(OpenByName(path), dlclose);
  }
  static auto* const files = new OpenFiles;  // Never destroyed, as a model may be closed at exit.
  return files->Open(path);
}

}  // namespace crossdeploy
