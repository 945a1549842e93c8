#pragma once

#include <crossdeploy.h>

#include <filesystem>
#include <memory>
#include <opencv2/core.hpp>

// The model that export.py writes.
class Sharpness {
 public:
  static constexpr int kSide = 128;

  explicit Sharpness(const std::filesystem::path& file);

  // Scores the middle of an 8-bit grey frame, which is at least kSide pixels on each side.
  float Score(const cv::Mat& grey);

 private:
  std::unique_ptr<cd_model, void (*)(cd_model*)> model_{nullptr, cd_model_close};
};
