#include "engine.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "../npu/engine_table.h"
#include "failure.h"

namespace crossdeploy {
namespace {

// A model's inputs or its outputs, with a buffer for each.
struct Tensors {
  explicit Tensors(const std::vector<TensorSpec>& specs) {
    for (const TensorSpec& spec : specs) {
      size_t size = spec.element_size;
      for (int64_t length : spec.shape) {
        if (length < 0) throw Failure(CD_ERROR_LOAD, spec.name + " has no fixed shape");
        size *= static_cast<size_t>(length);
      }
      infos.push_back({spec.name.c_str(), spec.dtype.c_str(), spec.element_size, spec.shape.size(),
                       spec.shape.data(), size});
      data.push_back(buffers.emplace_back(std::make_unique<char[]>(size)).get());
    }
  }

  std::vector<cd_tensor_info> infos;
  std::vector<std::unique_ptr<char[]>> buffers;
  std::vector<void*> data;
};

const cd_engine_table& TableOf(const Library& library) {
  const auto* table = static_cast<const cd_engine_table*>(dlsym(library.get(), "cd_engine"));
  if (table == nullptr) {
    throw Failure(CD_ERROR_UNSUPPORTED,
                  "this bundle is model-only; give the vendor's 'headers' and 'library' under "
                  "'backends' in the board file, and build again");
  }
  return *table;
}

// The vendor's file lies beside the model's library, wherever the loader found that.
std::string CompiledPath(const Library& library, const Description& description) {
  const auto file = description.engine.find("file");
  Dl_info found;
  if (file == description.engine.end() ||
      dladdr(dlsym(library.get(), "cd_model_description"), &found) == 0) {
    throw Failure(CD_ERROR_LOAD, "its description names no compiled file");
  }
  const std::string own = found.dli_fname;
  const std::string path = own.substr(0, own.rfind('/') + 1) + file->second;
  if (access(path.c_str(), R_OK) != 0) {
    throw Failure(CD_ERROR_LOAD, path + ": " + std::strerror(errno) + "; copy the whole bundle");
  }
  return path;
}

class EngineModel final : public Model {
 public:
  EngineModel(Library library, Description description)
      : library_(std::move(library)),
        description_(std::move(description)),
        table_(TableOf(library_)),
        path_(CompiledPath(library_, description_)),
        inputs_(description_.inputs),
        outputs_(description_.outputs),
        model_{path_.c_str(),         inputs_.infos.size(),
               outputs_.infos.size(), inputs_.infos.data(),
               outputs_.infos.data(), inputs_.data.data(),
               outputs_.data.data(),  error_},
        state_(std::make_unique<char[]>(table_.state_size)) {}

  ~EngineModel() override { table_.close(state_.get()); }

  void Open() { Check(table_.open(state_.get(), &model_)); }

  const Description& description() const override { return description_; }

  void SetInput(size_t index, const void* data, size_t size) override {
    if (size != 0) std::memcpy(inputs_.data[index], data, size);
  }

  void* InputMemory(size_t index) override { return inputs_.data[index]; }

  void Run(const Bindings& bound) override {
    CopyBoundInputs(bound);
    Check(table_.run(state_.get(), &model_));
  }

  const int64_t* OutputShape(size_t index) const override { return outputs_.infos[index].shape; }

  void GetOutput(size_t index, void* data, size_t size) const override {
    if (size != 0) std::memcpy(data, outputs_.data[index], size);
  }

 private:
  void Check(cd_status status) const {
    if (status != CD_OK) throw Failure(status, error_);
  }

  const Library library_;
  const Description description_;
  const cd_engine_table& table_;
  const std::string path_;
  Tensors inputs_;
  Tensors outputs_;
  char error_[CD_ENGINE_ERROR_SIZE] = "";
  const cd_engine_model model_;
  const std::unique_ptr<char[]> state_;
};

}  // namespace

std::unique_ptr<Model> OpenWithEngine(Library library, Description description) {
  auto model = std::make_unique<EngineModel>(std::move(library), std::move(description));
  model->Open();
  return model;
}

}  // namespace crossdeploy
