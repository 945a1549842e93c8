// The sizes that inputs may have, and the checks of those that a caller chooses.
#ifndef CROSSDEPLOY_API_AXES_H_
#define CROSSDEPLOY_API_AXES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace crossdeploy {

// An input's axis. Its sizes are min, min + step, ... max, or else `values`.
struct Axis {
  std::string name;  // Empty if its size is fixed.
  int64_t min;
  int64_t max;
  int64_t step;
  int64_t typical;
  std::vector<int64_t> values;
  std::vector<std::string> sum_of;  // If not empty, it must equal these dimensions plus `plus`.
  int64_t plus;
};

struct ShapedInput {
  const std::string& name;
  std::span<const Axis> axes;
  std::span<const int64_t> shape;
  bool is_state = false;
};

// Throws unless each axis can have its size.
void CheckShape(const ShapedInput& input);

// As CheckShape, for what a run gives to be the state.
void CheckState(const ShapedInput& state);

// The size that the first input with this dimension gives it, or -1 if none has it.
int64_t FindSize(std::span<const ShapedInput> inputs, const std::string& dimension);

// Throws unless axes of one name have one size, and sums add up.
void CheckAgreement(std::span<const ShapedInput> inputs);

// The bytes in a tensor. Throws if no memory could hold them.
size_t ByteCount(std::span<const int64_t> shape, size_t element_size);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_AXES_H_
