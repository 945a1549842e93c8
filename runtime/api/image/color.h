// Colour conversion of a band, in 16-bit arithmetic with 5 bits after the point.
#ifndef CROSSDEPLOY_API_IMAGE_COLOR_H_
#define CROSSDEPLOY_API_IMAGE_COLOR_H_

#include <cmath>

#include "band.h"

namespace crossdeploy::image {

inline constexpr int kFractionBits = 5;

// Sixteen values.
struct Wide {
  Wide operator+(Wide other) const { return {low + other.low, high + other.high}; }
  Wide operator+(int16_t constant) const { return {low + constant, high + constant}; }

  Shorts low;
  Shorts high;
};

// A factor below 4, for Scaled.
inline int16_t Factor(double value) { return static_cast<int16_t>(std::lround(value * (1 << 13))); }

// A level of 0 to 255, with the half that rounds it.
inline int16_t Level(double value) {
  return static_cast<int16_t>(std::lround((value + 0.5) * (1 << kFractionBits)));
}

// (samples - 128) * factor.
inline Wide Scaled(Bytes samples, int16_t factor) {
  samples ^= 0x80;
  return {MultiplyHigh(Shorts(ZipLow(Bytes{}, samples)), factor),
          MultiplyHigh(Shorts(ZipHigh(Bytes{}, samples)), factor)};
}

inline Bytes ToBytes(Wide values) {
  return Narrow(values.low >> kFractionBits, values.high >> kFractionBits);
}

// Each turns positions `begin` to `end` of a band's channels into other channels, which it holds.
class ColorConverter {
 public:
  void YuvToRgb(cd_color_space space, int begin, int end, Channel* channels) {
    const bool hd = space == CD_COLOR_BT709_LIMITED || space == CD_COLOR_BT709_FULL;
    const bool full = space == CD_COLOR_BT601_FULL || space == CD_COLOR_BT709_FULL;
    const double red = hd ? 0.2126 : 0.299, blue = hd ? 0.0722 : 0.114, green = 1 - red - blue;
    const double luma_gain = full ? 1 : 255.0 / 219, chroma_gain = full ? 1 : 255.0 / 224;
    const double red_swing = 2 * (1 - red) * chroma_gain, blue_swing = 2 * (1 - blue) * chroma_gain;
    const int16_t from_y = Factor(luma_gain), middle = Level(full ? 128 : (128 - 16) * luma_gain);
    const int16_t red_from_v = Factor(red_swing), green_from_v = Factor(-red_swing * red / green);
    const int16_t blue_from_u = Factor(blue_swing),
                  green_from_u = Factor(-blue_swing * blue / green);

    constexpr size_t kStep = 3 * kLanes;
    uint8_t* out = AtLeast(&rgb_, (end + 1 - begin) * kStep);
    const Channel y = channels[0], u = channels[1], v = channels[2];
    for (int i = 0; i < 3; ++i) channels[i] = {out + i * kLanes, begin, kStep, 0};
    for (int at = begin; at < end;) {
      const Wide r = Scaled(v.At(at), red_from_v) + middle;
      const Wide g = Scaled(u.At(at), green_from_u) + Scaled(v.At(at), green_from_v) + middle;
      const Wide b = Scaled(u.At(at), blue_from_u) + middle;
      do {  // for each position that shares this chroma
        const Wide luma = Scaled(y.At(at), from_y);
        Store(out, ToBytes(luma + r));
        Store(out + kLanes, ToBytes(luma + g));
        Store(out + 2 * kLanes, ToBytes(luma + b));
        out += kStep;
      } while ((++at & u.shift) != 0 && at < end);
    }
  }

  void RgbToGray(int begin, int end, Channel* channels) {
    const int16_t red = Factor(0.299), green = Factor(0.587), blue = Factor(0.114),
                  middle = Level(128);
    uint8_t* out = AtLeast(&gray_, (end + 1 - begin) * kLanes);
    const Channel r = channels[0], g = channels[1], b = channels[2];
    channels[0] = {out, begin, kLanes, 0};
    for (int at = begin; at < end; ++at, out += kLanes) {
      Store(out, ToBytes(Scaled(r.At(at), red) + Scaled(g.At(at), green) + Scaled(b.At(at), blue) +
                         middle));
    }
  }

 private:
  std::vector<uint8_t> rgb_;
  std::vector<uint8_t> gray_;
};

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_COLOR_H_
