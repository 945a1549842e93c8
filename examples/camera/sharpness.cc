#include "sharpness.h"

#include <stdexcept>

namespace {

void Check(cd_status status) {
  if (status != CD_OK) throw std::runtime_error(cd_last_error());
}

}  // namespace

Sharpness::Sharpness(const std::filesystem::path& file) {
  cd_model* model = nullptr;
  Check(cd_model_open(file.c_str(), &model));
  model_.reset(model);
}

float Sharpness::Score(const cv::Mat& grey) {
  if (grey.cols < kSide || grey.rows < kSide) throw std::runtime_error("the frame is too small");
  const cv::Rect middle((grey.cols - kSide) / 2, (grey.rows - kSide) / 2, kSide, kSide);
  cv::Mat input;
  grey(middle).convertTo(input, CV_32F, 1.0 / 255);
  Check(cd_model_set_input(model_.get(), 0, input.data, input.total() * input.elemSize()));
  Check(cd_model_run(model_.get()));
  float score = 0;
  Check(cd_model_get_output(model_.get(), 0, &score, sizeof score));
  return score;
}
