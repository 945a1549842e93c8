#include "settings.h"

#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

Settings ReadSettings(const std::filesystem::path& file) {
  std::ifstream lines(file);
  if (!lines) throw std::runtime_error("cannot read " + file.string());
  Settings settings;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    std::istringstream words(line);
    std::string key, equals;
    if (!(words >> key) || key[0] == '#') continue;
    const bool understood = words >> equals && equals == "=" &&
                            ((key == "frame" && words >> settings.frame) ||
                             (key == "interval" && words >> settings.interval) ||
                             (key == "threshold" && words >> settings.threshold));
    if (!understood) {
      throw std::runtime_error(file.string() + ":" + std::to_string(number) +
                               ": expected frame, interval or threshold, then = and a value");
    }
  }
  if (settings.frame.empty() || settings.interval <= 0) {
    throw std::runtime_error(file.string() + " needs a frame, and an interval above 0");
  }
  return settings;
}
