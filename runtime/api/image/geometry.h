// Which part of a frame goes where in the input.
#ifndef CROSSDEPLOY_API_IMAGE_GEOMETRY_H_
#define CROSSDEPLOY_API_IMAGE_GEOMETRY_H_

#include <utility>

#include "../image.h"
#include "filter.h"

namespace crossdeploy::image {

struct Geometry {
  bool turned;  // The upright frame's rows are stored as columns.
  Axis across;
  Axis down;
};

inline Geometry Fit(const cd_image& image, const ImageSpec& spec, int width, int height) {
  const bool turned = image.rotation % 180 != 0;
  const auto whole = [](int length, bool reversed, int count) {
    return Axis{length, reversed, 0, static_cast<float>(length), 0, count};
  };
  Axis across =
      whole(turned ? image.height : image.width,
            (image.rotation == 90 || image.rotation == 180) != (image.mirror != 0), width);
  Axis down = whole(turned ? image.width : image.height, image.rotation >= 180, height);
  const double across_ratio = static_cast<double>(width) / across.length;
  const double down_ratio = static_cast<double>(height) / down.length;

  // nearbyint rounds a tie to the even number, as Python does.
  if (spec.fit == "letterbox") {
    for (Axis* axis : {&across, &down}) {
      const double fitted = axis->length * std::min(across_ratio, down_ratio);
      const int count = std::max(1, static_cast<int>(std::nearbyint(fitted)));
      axis->offset = (std::exchange(axis->count, count) - count) / 2;
    }
  } else if (spec.fit == "crop") {
    const double shorter = std::min(across.length, down.length);
    const double ratio = std::max({across_ratio, down_ratio, spec.resize / shorter});
    for (Axis* axis : {&across, &down}) {
      const double resized = std::floor(Product(axis->length, ratio) + 1e-6);
      const double skipped = std::nearbyint((resized - axis->count) / 2);
      const double scale = axis->length / resized;
      axis->begin = static_cast<float>(skipped * scale);
      axis->end = std::min(static_cast<float>((skipped + axis->count) * scale), axis->end);
    }
  }
  return {turned, across, down};
}

inline cd_image_mapping MappingOf(const Geometry& geometry) {
  const auto slope_and_origin = [](const Axis& axis) {
    const double slope = axis.Scale(), origin = axis.begin - axis.offset * slope;
    return axis.reversed ? std::pair(-slope, axis.length - origin) : std::pair(slope, origin);
  };
  const auto [across, left] = slope_and_origin(geometry.across);
  const auto [down, top] = slope_and_origin(geometry.down);
  if (geometry.turned) return {0, down, top, across, 0, left};
  return {across, 0, left, 0, down, top};
}

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_GEOMETRY_H_
