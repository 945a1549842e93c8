// Turns frames into a model's input. It must agree with model/preprocess.py, which calibration
// uses.
#ifndef CROSSDEPLOY_API_IMAGE_H_
#define CROSSDEPLOY_API_IMAGE_H_

#include <memory>
#include <string>
#include <vector>

#include "crossdeploy.h"

namespace crossdeploy {

// A model file's `image`, with every default written out.
struct ImageSpec {
  std::string fit;
  std::string interpolation;
  std::string color;
  std::string layout;
  int resize;  // 0 if it is not given
  int pad;
  double scale;
  std::vector<double> mean;  // one for all channels, or one for each
  std::vector<double> std;
};

// Serves one input. It keeps its tables and buffers, so only a frame of a new kind allocates.
class Preprocessor {
 public:
  virtual ~Preprocessor() = default;

  // Fills `data`, which has room for the input. If this throws, `data` has not been touched.
  virtual cd_image_mapping Apply(const cd_image& image, void* data) = 0;
};

std::unique_ptr<Preprocessor> MakePreprocessor(const ImageSpec& spec, const cd_tensor_info& input);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_IMAGE_H_
