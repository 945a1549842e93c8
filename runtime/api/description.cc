#include "description.h"

#include <dlfcn.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/json.h>

#include <algorithm>
#include <cstdlib>

#include "cpu_features.h"
#include "failure.h"
#include "gpu.h"
#include "labels.h"
#include "thread_pool.h"

namespace crossdeploy {

namespace ffi = tvm::ffi;

namespace {

namespace json = ffi::json;

constexpr int kFormat = 1;

template <typename T>
T Field(const json::Object& object, const char* key, std::optional<T> fallback = std::nullopt) {
  const ffi::Any value = object.Get(key).value_or(ffi::Any());
  if (value == nullptr && fallback) return *fallback;
  if (auto typed = value.try_cast<T>()) return *typed;
  throw Failure(CD_ERROR_LOAD, std::string("its description has no valid \"") + key + '"');
}

ImageSpec ReadImage(const json::Object& image) {
  const auto numbers = [&](const char* key) {
    std::vector<double> values;
    for (const ffi::Any& item : Field<json::Array>(image, key))
      values.push_back(item.cast<double>());
    return values;
  };
  return {
      .fit = Field<std::string>(image, "fit"),
      .interpolation = Field<std::string>(image, "interpolation"),
      .color = Field<std::string>(image, "color"),
      .layout = Field<std::string>(image, "layout"),
      .resize = static_cast<int>(Field<double>(image, "resize", 0)),
      .pad = static_cast<int>(Field<double>(image, "pad", 0)),
      .scale = Field<double>(image, "scale"),
      .mean = numbers("mean"),
      .std = numbers("std"),
  };
}

template <typename T>
std::vector<T> ReadList(const json::Object& object, const char* key) {
  std::vector<T> items;
  for (const ffi::Any& item : Field<json::Array>(object, key, json::Array())) {
    items.push_back(item.cast<T>());
  }
  return items;
}

Axis ReadAxis(const json::Object& axis, int64_t typical) {
  return {
      .name = Field<std::string>(axis, "name", ""),
      .min = Field<int64_t>(axis, "min", typical),
      .max = Field<int64_t>(axis, "max", typical),
      .step = std::max<int64_t>(Field<int64_t>(axis, "step", 1), 1),
      .typical = typical,
      .values = ReadList<int64_t>(axis, "values"),
      .sum_of = ReadList<std::string>(axis, "sum_of"),
      .plus = Field<int64_t>(axis, "plus", 0),
  };
}

std::vector<TensorSpec> ReadSpecs(const json::Array& list) {
  std::vector<TensorSpec> specs;
  for (const ffi::Any& item : list) {
    const auto object = item.cast<json::Object>();
    TensorSpec& spec = specs.emplace_back();
    spec.name = Field<std::string>(object, "name");
    spec.dtype = Field<std::string>(object, "dtype");
    spec.element_size = (ffi::StringToDLDataType(spec.dtype).bits + 7) / 8;
    for (const ffi::Any& length : Field<json::Array>(object, "shape")) {
      spec.shape.push_back(length.cast<int64_t>());
    }
    const auto dims = Field<json::Array>(object, "dims", json::Array());
    for (size_t i = 0; i < spec.shape.size(); ++i) {
      const bool open = i < dims.size() && dims[i] != nullptr;
      spec.axes.push_back(
          ReadAxis(open ? dims[i].cast<json::Object>() : json::Object(), spec.shape[i]));
    }
    spec.room_axis = Field<int>(object, "room_axis", -1);
    if (object.count("image") != 0) spec.image = ReadImage(Field<json::Object>(object, "image"));
  }
  return specs;
}

std::map<std::string, std::string> ReadTexts(const json::Object& object) {
  std::map<std::string, std::string> texts;
  for (const auto& [key, value] : object)
    texts[key.cast<std::string>()] = value.cast<std::string>();
  return texts;
}

std::string MissingFeatures(const json::Object& cpu) {
  std::string missing;
  for (const std::string& feature : ReadList<std::string>(cpu, "features")) {
    if (CpuLacks(feature)) missing += (missing.empty() ? "" : ", ") + feature;
  }
  return missing;
}

void CheckRunnable(const json::Object& root) {
  if (root.count("engine") != 0) return;
  if (const auto backend = Field<std::string>(root, "backend", "cpu");
      backend != "cpu" && !Gpu::Named(backend) && root.count("splits") == 0) {
    throw Failure(CD_ERROR_UNSUPPORTED, "this libtvm_runtime.so has no back end " + backend);
  }
  const auto cpu = Field<json::Object>(root, "cpu", json::Object());
  if (const std::string missing = MissingFeatures(cpu); !missing.empty()) {
    throw Failure(CD_ERROR_UNSUPPORTED,
                  "it was compiled for " + Field<std::string>(cpu, "name", "another CPU") +
                      ", and this CPU lacks " + missing +
                      "; set `cpu:` in the board file to this board's CPU and build again");
  }
}

// The variants are listed from worst to best. The variable is read only once, because a library's
// code serves one module at a time.
CpuVariant ChooseCpuVariant(const json::Object& root) {
  static const std::string wanted = [] {
    const char* value = std::getenv("CROSSDEPLOY_CPU_VARIANT");
    return value != nullptr ? value : "";
  }();
  const auto variants = ReadList<json::Object>(root, "cpu_variants");
  CpuVariant chosen{
      Field<std::string>(Field<json::Object>(root, "cpu", json::Object()), "name", "")};
  if (variants.empty() && Field<std::string>(root, "backend", "cpu") != "cpu") return chosen;
  std::string names = chosen.name;
  for (const json::Object& variant : variants) {
    const auto name = Field<std::string>(variant, "name");
    names += ", " + name;
    if (!wanted.empty() && name != wanted) continue;
    const std::string missing = MissingFeatures(variant);
    if (missing.empty()) {
      chosen = {name, Field<int>(variant, "module")};
    } else if (name == wanted) {
      throw Failure(CD_ERROR_UNSUPPORTED,
                    "the CPU variant " + name + " was asked for, and this CPU lacks " + missing);
    }
  }
  if (!wanted.empty() && chosen.name != wanted) {
    throw Failure(CD_ERROR_ARGUMENT, "it has no CPU variant '" + wanted + "'; it has: " + names);
  }
  return chosen;
}

// Describes a model, one of its splits, or one of their parts.
Description Describe(const json::Object& root) {
  const auto nested = [&](const char* key) {
    std::vector<Description> items;
    for (const ffi::Any& item : Field<json::Array>(root, key, json::Array())) {
      items.push_back(Describe(item.cast<json::Object>()));
    }
    return items;
  };
  CheckRunnable(root);
  return {
      .json = "",
      .name = Field<std::string>(root, "name", ""),
      .backend = Field<std::string>(root, "backend", "cpu"),
      .notice = Field<std::string>(root, "notice", ""),
      .threads = std::clamp(Field<int>(root, "threads", 0), 0, kMaxThreads),
      .random = Field<bool>(root, "random", false),
      .inputs = ReadSpecs(Field<json::Array>(root, "inputs")),
      .outputs = ReadSpecs(Field<json::Array>(root, "outputs", json::Array())),
      .state = ReadSpecs(Field<json::Array>(root, "state", json::Array())),
      .engine = ReadTexts(Field<json::Object>(root, "engine", json::Object())),
      .labels = {},
      .splits = nested("splits"),
      .parts = nested("parts"),
      .symbol_prefix = Field<std::string>(root, "symbol_prefix", ""),
      .function = Field<std::string>(root, "function", "main"),
      .cpu_variant = ChooseCpuVariant(root),
  };
}

}  // namespace

Description ReadDescription(const Library& library) {
  const auto* text = static_cast<const char*>(dlsym(library.get(), "cd_model_description"));
  if (text == nullptr) throw Failure(CD_ERROR_LOAD, "it is not a model that crossdeploy built");
  const auto root = json::Parse(text).cast<json::Object>();
  if (const int format = Field<int>(root, "format"); format != kFormat) {
    throw Failure(CD_ERROR_UNSUPPORTED, "it has format " + std::to_string(format) +
                                            "; use the libtvm_runtime.so that was built with it");
  }
  Description description = Describe(root);
  description.json = text;
  description.labels = ReadLabels(library);
  return description;
}

}  // namespace crossdeploy
