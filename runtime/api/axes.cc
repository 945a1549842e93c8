#include "axes.h"

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "failure.h"

namespace crossdeploy {
namespace {

std::string Listed(std::span<const int64_t> sizes) {
  std::string text;
  for (int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return text;
}

bool Allows(const Axis& axis, int64_t size) {
  if (!axis.values.empty()) return std::count(axis.values.begin(), axis.values.end(), size) != 0;
  return axis.min <= size && size <= axis.max && (size - axis.min) % axis.step == 0;
}

std::string AllowedSizes(const Axis& axis) {
  if (!axis.values.empty()) return "one of " + Listed(axis.values);
  if (axis.min == axis.max) return std::to_string(axis.min);
  const std::string steps = axis.step != 1 ? " in steps of " + std::to_string(axis.step) : "";
  return "from " + std::to_string(axis.min) + " to " + std::to_string(axis.max) + steps;
}

// One axis of one input, with the size that it has now.
struct Use {
  std::string Text() const {
    return std::to_string(size) + (input->is_state ? " in the state " : " in input ") + input->name;
  }

  const ShapedInput* input;
  int64_t size;
};

Use FindUse(std::span<const ShapedInput> inputs, const std::string& dimension) {
  for (const ShapedInput& input : inputs) {
    for (size_t i = 0; i < input.axes.size(); ++i) {
      if (input.axes[i].name == dimension) return {&input, input.shape[i]};
    }
  }
  return {nullptr, -1};
}

Use FirstUse(std::span<const ShapedInput> inputs, const std::string& dimension) {
  if (const Use use = FindUse(inputs, dimension); use.input != nullptr) return use;
  throw Failure(CD_ERROR_LOAD, "its description gives no input the dimension " + dimension);
}

void CheckSum(std::span<const ShapedInput> inputs, const Axis& axis, Use use) {
  int64_t sum = axis.plus;
  for (const std::string& part : axis.sum_of) sum += FirstUse(inputs, part).size;
  if (sum == use.size) return;
  std::string message = axis.name + " is " + use.Text() + ", and must be " + std::to_string(sum);
  std::string_view joint = ": ";
  for (const std::string& part : axis.sum_of) {
    message.append(joint).append(part + " is " + FirstUse(inputs, part).Text());
    joint = ", and ";
  }
  throw Failure(CD_ERROR_ARGUMENT, message);
}

}  // namespace

void CheckShape(const ShapedInput& input) {
  for (size_t i = 0; i < input.axes.size(); ++i) {
    const Axis& axis = input.axes[i];
    if (Allows(axis, input.shape[i])) continue;
    const std::string name = axis.name.empty() ? "" : " (" + axis.name + ")";
    throw Failure(CD_ERROR_ARGUMENT, "axis " + std::to_string(i) + name + " of input " +
                                         input.name + " must be " + AllowedSizes(axis) + ", not " +
                                         std::to_string(input.shape[i]));
  }
}

void CheckState(const ShapedInput& state) {
  bool fits = state.shape.size() == state.axes.size();
  for (size_t i = 0; fits && i < state.axes.size(); ++i) {
    const Axis& axis = state.axes[i];
    fits = Allows(axis, state.shape[i]);
    if (axis.name.empty() || state.shape[i] <= axis.max) continue;
    throw Failure(CD_ERROR_STATE, "the state is full: it would grow to " +
                                      std::to_string(state.shape[i]) + ", and the most is " +
                                      std::to_string(axis.max));
  }
  if (fits) return;
  throw Failure(CD_ERROR_RUN, "it gave [" + Listed(state.shape) + "] for the state " + state.name +
                                  ", which cannot have that shape");
}

int64_t FindSize(std::span<const ShapedInput> inputs, const std::string& dimension) {
  return FindUse(inputs, dimension).size;
}

void CheckAgreement(std::span<const ShapedInput> inputs) {
  const auto each_named_axis = [&](auto check) {
    for (const ShapedInput& input : inputs) {
      for (size_t i = 0; i < input.axes.size(); ++i) {
        if (!input.axes[i].name.empty()) check(input.axes[i], Use{&input, input.shape[i]});
      }
    }
  };
  each_named_axis([&](const Axis& axis, Use use) {
    const Use first = FirstUse(inputs, axis.name);
    if (first.size == use.size) return;
    const char* fix = use.input->is_state ? "; keep to that size, or reset the model first"
                                          : "; give it one size in both";
    throw Failure(CD_ERROR_ARGUMENT,
                  axis.name + " is " + first.Text() + " and " + use.Text() + fix);
  });
  each_named_axis([&](const Axis& axis, Use use) {
    if (!axis.sum_of.empty()) CheckSum(inputs, axis, use);
  });
}

size_t ByteCount(std::span<const int64_t> shape, size_t element_size) {
  if (std::count(shape.begin(), shape.end(), 0) != 0) return 0;
  auto bytes = static_cast<ptrdiff_t>(element_size);
  for (int64_t size : shape) {
    if (size < 0 || size > PTRDIFF_MAX / bytes) {
      throw Failure(CD_ERROR_MEMORY, "no memory can hold a tensor of [" + Listed(shape) + "]");
    }
    bytes *= static_cast<ptrdiff_t>(size);
  }
  return static_cast<size_t>(bytes);
}

}  // namespace crossdeploy
