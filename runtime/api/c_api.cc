// The C API: checks what callers pass, and turns exceptions into statuses.
#include <unistd.h>

#include <cstdio>
#include <new>

#include "crossdeploy.h"
#include "failure.h"
#include "gpu.h"
#include "handle.h"

namespace crossdeploy {
namespace {

// A plain array: reporting that memory has run out must not need any.
thread_local char last_error[8192];

// Runs `action`. If that throws, records "cannot <verb> <subject>: <cause>".
template <typename Action>
cd_status Guard(const char* verb, const char* subject, cd_status otherwise, Action action) {
  const auto fail = [&](cd_status status, const char* cause) {
    std::snprintf(last_error, sizeof last_error, "cannot %s %s: %s", verb, subject, cause);
    return status;
  };
  try {
    try {
      action();
      return CD_OK;
    } catch (const Failure& failure) {
      return fail(failure.status, failure.what());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return fail(GpuStatusOf(error, otherwise), MessageOf(error).c_str());
    }
  } catch (const std::bad_alloc&) {
    return fail(CD_ERROR_MEMORY, "out of memory");
  } catch (...) {
    return fail(otherwise, "unknown error");
  }
}

template <typename Action>
cd_status GuardModel(const char* verb, const cd_model* model, Action action) {
  return Guard(verb, model != nullptr ? cd_model_name(model) : "a model", CD_ERROR_RUN, [&] {
    if (model == nullptr) throw Failure(CD_ERROR_ARGUMENT, "the handle is NULL");
    action();
  });
}

// The loader never looks in the current folder for a name that has no slash.
std::string LoaderPath(const std::string& path) {
  const bool bare = path.find('/') == std::string::npos;
  return bare && access(path.c_str(), F_OK) == 0 ? "./" + path : path;
}

}  // namespace
}  // namespace crossdeploy

using namespace crossdeploy;

struct cd_model : Handle {
  using Handle::Handle;
};

int cd_api_version(void) { return CD_API_VERSION; }

const char* cd_last_error(void) { return last_error; }

const char* cd_devices(void) {
  const char* result = last_error;
  Guard("list", "the devices", CD_ERROR_RUN, [&] {
    static const std::string text = Gpu::ListDevices();
    result = text.c_str();
  });
  return result;
}

cd_status cd_model_open(const char* path, cd_model** model) {
  if (model != nullptr) *model = nullptr;
  const bool has_path = path != nullptr && *path != '\0';
  return Guard("open", has_path ? path : "a model", CD_ERROR_LOAD, [&] {
    if (!has_path) throw Failure(CD_ERROR_ARGUMENT, "the path is NULL or empty");
    if (model == nullptr) throw Failure(CD_ERROR_ARGUMENT, "the place for the handle is NULL");
    *model = new cd_model(LoaderPath(path));
  });
}

void cd_model_close(cd_model* model) {
  // In a forked child, even freeing an accelerator's memory could hang.
  if (model != nullptr && !model->LostItsDriver()) delete model;
}

const char* cd_model_name(const cd_model* model) {
  return model != nullptr ? model->description().name.c_str() : "";
}

const char* cd_model_notice(const cd_model* model) {
  return model != nullptr ? model->description().notice.c_str() : "";
}

const char* cd_model_cpu_variant(const cd_model* model) {
  return model != nullptr ? model->description().cpu_variant.name.c_str() : "";
}

const char* cd_model_describe(const cd_model* model) {
  return model != nullptr ? model->description().json.c_str() : "";
}

const cd_gpu_info* cd_model_gpu(cd_model* model) {
  return model != nullptr ? model->DescribeGpu() : nullptr;
}

size_t cd_model_input_count(const cd_model* model) {
  return model != nullptr ? model->inputs().size() : 0;
}

size_t cd_model_output_count(const cd_model* model) {
  return model != nullptr ? model->outputs().size() : 0;
}

size_t cd_model_state_count(const cd_model* model) {
  return model != nullptr ? model->description().state.size() : 0;
}

const cd_tensor_info* cd_model_input_info(const cd_model* model, size_t index) {
  const cd_tensor_info* info = nullptr;
  GuardModel("describe an input of", model, [&] { info = &PortAt(model->inputs(), index).info; });
  return info;
}

const cd_tensor_info* cd_model_output_info(const cd_model* model, size_t index) {
  const cd_tensor_info* info = nullptr;
  GuardModel("describe an output of", model, [&] { info = &PortAt(model->outputs(), index).info; });
  return info;
}

const cd_axis_info* cd_model_input_axis(const cd_model* model, size_t index, size_t axis) {
  const cd_axis_info* info = nullptr;
  GuardModel("describe an axis of", model, [&] {
    const std::vector<cd_axis_info>& axes = PortAt(model->inputs(), index).axes;
    CheckIndex(axis, axes.size());
    info = &axes[axis];
  });
  return info;
}

cd_status cd_model_input_index(const cd_model* model, const char* name, size_t* index) {
  return GuardModel("find an input of", model, [&] { FindPort(model->inputs(), name, index); });
}

cd_status cd_model_output_index(const cd_model* model, const char* name, size_t* index) {
  return GuardModel("find an output of", model, [&] { FindPort(model->outputs(), name, index); });
}

size_t cd_model_label_count(const cd_model* model) {
  return model != nullptr ? model->description().labels.size() : 0;
}

const char* cd_model_label(const cd_model* model, size_t index) {
  const char* label = nullptr;
  GuardModel("get a label of", model, [&] {
    CheckIndex(index, cd_model_label_count(model));
    label = model->description().labels[index].c_str();
  });
  return label;
}

cd_status cd_model_set_threads(cd_model* model, int count) {
  return GuardModel("set the threads of", model, [&] { model->SetThreads(count); });
}

int cd_model_threads(const cd_model* model) { return model != nullptr ? model->threads() : 0; }

cd_status cd_model_set_seed(cd_model* model, uint64_t seed) {
  return GuardModel("set the seed of", model, [&] { model->SetSeed(seed); });
}

cd_status cd_model_set_input_shape(cd_model* model, size_t index, const int64_t* shape,
                                   size_t rank) {
  return GuardModel("shape an input of", model, [&] { model->SetInputShape(index, shape, rank); });
}

cd_status cd_model_set_input(cd_model* model, size_t index, const void* data, size_t size) {
  return GuardModel("set an input of", model, [&] { model->SetInput(index, data, size); });
}

cd_status cd_model_set_image(cd_model* model, size_t index, const cd_image* image,
                             cd_image_mapping* mapping) {
  return GuardModel("set an image of", model, [&] {
    if (image == nullptr) throw Failure(CD_ERROR_ARGUMENT, "the frame is NULL");
    const cd_image_mapping found = model->SetImage(index, *image);
    if (mapping != nullptr) *mapping = found;
  });
}

cd_status cd_model_bind_input(cd_model* model, size_t index, const void* data, size_t size) {
  return GuardModel("bind an input of", model, [&] { model->BindInput(index, data, size); });
}

cd_status cd_model_bind_output(cd_model* model, size_t index, void* data, size_t capacity) {
  return GuardModel("bind an output of", model, [&] { model->BindOutput(index, data, capacity); });
}

int cd_model_output_in_place(const cd_model* model, size_t index) {
  return index < cd_model_output_count(model) && model->IsInPlace(index);
}

cd_status cd_model_run(cd_model* model) {
  return GuardModel("run", model, [&] { model->Run(true); });
}

cd_status cd_model_peek(cd_model* model) {
  return GuardModel("run", model, [&] { model->Run(false); });
}

cd_status cd_model_reset(cd_model* model) {
  return GuardModel("reset", model, [&] { model->Reset(); });
}

cd_status cd_model_get_output(const cd_model* model, size_t index, void* data, size_t capacity) {
  return GuardModel("get an output of", model, [&] { model->GetOutput(index, data, capacity); });
}
