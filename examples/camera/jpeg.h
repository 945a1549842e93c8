#pragma once

#include <opencv2/core.hpp>
#include <vector>

// Both work on 8-bit grey images, and throw std::runtime_error with libjpeg's message.
cv::Mat DecodeJpeg(const std::vector<unsigned char>& bytes);
std::vector<unsigned char> EncodeJpeg(const cv::Mat& grey);
