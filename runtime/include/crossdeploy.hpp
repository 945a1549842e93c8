// crossdeploy.h for C++11 and later: a model that closes itself, and exceptions for failures.
//
//   crossdeploy::Model model("models/resnet18.so");
//   model.set_image(0, crossdeploy::image(CD_PIXEL_RGB, width, height, pixels, size));
//   model.run();
//   std::vector<float> scores = model.output<float>(0);
//
// It is all inline, so it works with any C++ library. The rules of crossdeploy.h apply.
#ifndef CROSSDEPLOY_HPP_
#define CROSSDEPLOY_HPP_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "crossdeploy.h"

namespace crossdeploy {
// The runtime has a Model of its own, which a debugger must not take for this one.
inline namespace api {

class Error : public std::runtime_error {
 public:
  Error(cd_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  cd_status status() const noexcept { return status_; }

 private:
  cd_status status_;
};

// Describes a frame that is in one buffer. Set the result's other fields as they are needed.
inline cd_image image(cd_pixel_format format, int width, int height, const void* data,
                      std::size_t size, std::size_t row_stride = 0) {
  cd_image result = cd_image();
  result.struct_size = sizeof result;
  result.format = format;
  result.width = width;
  result.height = height;
  result.planes[0].data = data;
  result.planes[0].size = size;
  result.planes[0].row_stride = row_stride;
  return result;
}

// Owns a cd_model. It can be moved, but not copied.
class Model {
 public:
  explicit Model(const std::string& path) {
    cd_model* opened = nullptr;
    check(cd_model_open(path.c_str(), &opened));
    handle_.reset(opened);
  }

  // For the functions of crossdeploy.h. NULL once the model has been moved from.
  cd_model* get() const noexcept { return handle_.get(); }

  std::string name() const { return cd_model_name(get()); }
  std::string notice() const { return cd_model_notice(get()); }
  std::string cpu_variant() const { return cd_model_cpu_variant(get()); }
  std::string describe() const { return cd_model_describe(get()); }

  std::vector<std::string> labels() const {
    std::vector<std::string> result(cd_model_label_count(get()));
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = cd_model_label(get(), i);
    return result;
  }

  std::size_t input_count() const noexcept { return cd_model_input_count(get()); }
  std::size_t output_count() const noexcept { return cd_model_output_count(get()); }

  const cd_tensor_info& input_info(std::size_t index) const {
    return found(cd_model_input_info(get(), index));
  }
  const cd_tensor_info& output_info(std::size_t index) const {
    return found(cd_model_output_info(get(), index));
  }

  const cd_axis_info& input_axis(std::size_t index, std::size_t axis) const {
    return found(cd_model_input_axis(get(), index, axis));
  }

  std::size_t input_index(const std::string& name) const {
    std::size_t index = 0;
    check(cd_model_input_index(get(), name.c_str(), &index));
    return index;
  }
  std::size_t output_index(const std::string& name) const {
    std::size_t index = 0;
    check(cd_model_output_index(get(), name.c_str(), &index));
    return index;
  }

  int threads() const noexcept { return cd_model_threads(get()); }
  void set_threads(int count) { check(cd_model_set_threads(get(), count)); }

  void set_seed(std::uint64_t seed) { check(cd_model_set_seed(get(), seed)); }

  // A new shape leaves the input neither set nor bound.
  void set_input_shape(std::size_t index, const std::vector<std::int64_t>& shape) {
    check(cd_model_set_input_shape(get(), index, shape.data(), shape.size()));
  }

  // Copies `size` bytes in, whatever the input's type.
  void set_input(std::size_t index, const void* data, std::size_t size) {
    check(cd_model_set_input(get(), index, data, size));
  }

  // Copies a vector, array or span in. Its elements must be of the input's type.
  template <typename Values>
  void set_input(std::size_t index, const Values& values) {
    using Element = typename std::decay<decltype(*values.data())>::type;
    check_type<Element>(input_info(index));
    set_input(index, values.data(), values.size() * sizeof(Element));
  }

  cd_image_mapping set_image(std::size_t index, const cd_image& frame) {
    cd_image_mapping mapping = cd_image_mapping();
    check(cd_model_set_image(get(), index, &frame, &mapping));
    return mapping;
  }

  // The memory must be aligned to CD_ALIGNMENT, and outlive the binding.
  void bind_input(std::size_t index, const void* data, std::size_t size) {
    check(cd_model_bind_input(get(), index, data, size));
  }
  void bind_output(std::size_t index, void* data, std::size_t capacity) {
    check(cd_model_bind_output(get(), index, data, capacity));
  }

  void run() { check(cd_model_run(get())); }

  // A run that leaves the state as it was.
  void peek() { check(cd_model_peek(get())); }
  void reset() { check(cd_model_reset(get())); }

  // Copies an output's bytes out, whatever its type.
  void get_output(std::size_t index, void* data, std::size_t capacity) const {
    check(cd_model_get_output(get(), index, data, capacity));
  }

  // `Element` must be the output's type. Use get_output for bool and float16.
  template <typename Element>
  std::vector<Element> output(std::size_t index) const {
    const cd_tensor_info& info = output_info(index);
    check_type<Element>(info);
    std::vector<Element> values(info.size / sizeof(Element));
    get_output(index, values.data(), info.size);
    return values;
  }

 private:
  struct Close {
    void operator()(cd_model* model) const noexcept { cd_model_close(model); }
  };

  static void check(cd_status status) {
    if (status != CD_OK) throw Error(status, cd_last_error());
  }

  template <typename Info>
  static const Info& found(const Info* info) {
    if (info == nullptr) throw Error(CD_ERROR_ARGUMENT, cd_last_error());
    return *info;
  }

  template <typename Element>
  static void check_type(const cd_tensor_info& info) {
    static_assert(std::is_arithmetic<Element>::value, "a tensor's elements are numbers");
    const char* kind = std::is_floating_point<Element>::value ? "float"
                       : std::is_signed<Element>::value       ? "int"
                                                              : "uint";
    const std::string given =
        std::is_same<Element, bool>::value ? "bool" : kind + std::to_string(8 * sizeof(Element));
    if (given != info.dtype) {
      throw Error(CD_ERROR_ARGUMENT,
                  std::string(info.name) + " holds " + info.dtype + ", not " + given);
    }
  }

  std::unique_ptr<cd_model, Close> handle_;
};

}  // namespace api
}  // namespace crossdeploy

#endif  // CROSSDEPLOY_HPP_
