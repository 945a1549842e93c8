// The folders that hold what sessions upload. Failures are std::runtime_error.
#ifndef CROSSDEPLOY_SERVER_SCRATCH_H_
#define CROSSDEPLOY_SERVER_SCRATCH_H_

#include <string>
#include <string_view>

namespace crossdeploy {

// The folder in which to make scratch folders: `requested`, or if that is empty, the first of the
// usual places from which uploaded code can run.
std::string ChooseWorkDir(const std::string& requested);

// A private folder, removed with all that it holds when this is destroyed.
class Scratch {
 public:
  explicit Scratch(const std::string& work_dir);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // The full path for a client's name. All the functions below refuse one that leaves the folder.
  std::string PathOf(const std::string& name) const;

  void Write(const std::string& name, std::string_view bytes) const;
  // Adds to a file that Write made, for one that is too large for a single message.
  void Append(const std::string& name, std::string_view bytes) const;
  std::string Read(const std::string& name) const;
  // A name that does not exist is no error. The empty name empties the folder.
  void Remove(const std::string& name) const;
  // The names in a folder, joined by commas.
  std::string List(const std::string& name) const;

 private:
  std::string path_;
};

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_SERVER_SCRATCH_H_
