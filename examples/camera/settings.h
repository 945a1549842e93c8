#pragma once

#include <filesystem>

// What etc/camera.conf says.
struct Settings {
  std::filesystem::path frame;
  double interval = 0;
  double threshold = 0;
};

// Throws std::runtime_error, naming the line, if the file is not as camera.conf shows.
Settings ReadSettings(const std::filesystem::path& file);
