// Watches a camera's frames, and logs whether it is in focus.

#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <thread>

#include "jpeg.h"
#include "settings.h"
#include "sharpness.h"

namespace {

void Report(Sharpness& model, const Settings& settings, const std::filesystem::path& frame) {
  std::ifstream file(frame, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + frame.string());
  const float score = model.Score(DecodeJpeg({std::istreambuf_iterator<char>(file), {}}));
  std::cout << (score < settings.threshold ? "out of focus" : "in focus") << " (" << score << ")"
            << std::endl;
}

// A chessboard must count as in focus, and a smooth ramp must not, after a trip through JPEG.
bool SelfTest(Sharpness& model, const Settings& settings) {
  cv::Mat_<unsigned char> chessboard(Sharpness::kSide, Sharpness::kSide), ramp(chessboard.size());
  for (int y = 0; y < ramp.rows; ++y) {
    for (int x = 0; x < ramp.cols; ++x) {
      chessboard(y, x) = (x / 8 + y / 8) % 2 ? 255 : 0;
      ramp(y, x) = x + y;
    }
  }
  const float sharp = model.Score(DecodeJpeg(EncodeJpeg(chessboard)));
  const float smooth = model.Score(DecodeJpeg(EncodeJpeg(ramp)));
  const bool passed = smooth < settings.threshold && settings.threshold <= sharp;
  std::cout << "self-test " << (passed ? "passed" : "FAILED") << " with OpenCV "
            << cv::getVersionString() << ": sharp " << sharp << ", smooth " << smooth
            << ", threshold " << settings.threshold << std::endl;
  return passed;
}

[[noreturn]] void Watch(Sharpness& model, const Settings& settings) {
  while (true) {
    try {
      Report(model, settings, settings.frame);
    } catch (const std::exception& error) {
      std::cerr << error.what() << std::endl;  // the next frame may be whole
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(settings.interval));
  }
}

}  // namespace

int main(int count, char** words) try {
  const auto bundle = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const Settings settings = ReadSettings(bundle / "etc/camera.conf");
  Sharpness model(bundle / "models/sharpness.so");
  if (count == 1) Watch(model, settings);
  if (words[1] == std::string("--self-test")) return SelfTest(model, settings) ? 0 : 1;
  for (int i = 1; i < count; ++i) Report(model, settings, words[i]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "camera: " << error.what() << std::endl;
  return 1;
}
