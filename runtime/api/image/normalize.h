// Turns one channel's levels of 0 to 255 into the input's values: (level * scale - mean) / std.
#ifndef CROSSDEPLOY_API_IMAGE_NORMALIZE_H_
#define CROSSDEPLOY_API_IMAGE_NORMALIZE_H_

#include <cmath>
#include <string_view>

#include "../failure.h"
#include "filter.h"

namespace crossdeploy::image {

inline uint64_t HalfBits(double value) {
  const double size = std::min(std::abs(value), 65536.0);  // which becomes infinity
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  // The leading bit of the significand carries into the exponent.
  const auto significand = static_cast<unsigned>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return (std::signbit(value) ? 0x8000u : 0u) | (((exponent + 14u) << 10) + significand);
}

inline uint64_t IntegerBits(double value, bool is_signed, int bits) {
  const double beyond = std::ldexp(1, is_signed ? bits - 1 : bits);
  value = std::clamp(std::nearbyint(value), is_signed ? -beyond : 0,
                     std::floor(std::nextafter(beyond, 0)));
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(value))
                   : static_cast<uint64_t>(value);
}

template <typename Float>
uint64_t FloatBits(Float value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

inline uint64_t BitsOf(double value, const cd_tensor_info& input) {
  const std::string_view dtype = input.dtype;
  if (dtype == "float16") return HalfBits(value);
  if (dtype == "float32") return FloatBits(static_cast<float>(value));
  if (dtype == "float64") return FloatBits(value);
  if (dtype == "bool") return value != 0;
  if (!dtype.starts_with("int") && !dtype.starts_with("uint")) {
    throw Failure(CD_ERROR_UNSUPPORTED, "a frame cannot become " + std::string(dtype));
  }
  return IntegerBits(value, dtype.front() == 'i', static_cast<int>(8 * input.element_size));
}

class Normalizer {
 public:
  // `step` is the number of elements from one pixel to the next.
  Normalizer(double scale, double mean, double std, const cd_tensor_info& input, size_t step)
      : element_size_(input.element_size),
        step_(step),
        dense_floats_(step == 1 && std::string_view(input.dtype) == "float32"),
        slope_(static_cast<float>(scale / std)),
        zero_(static_cast<float>(-mean / std)) {
    for (int level = 0; level < 256; ++level) {
      table_[level] = BitsOf((Product(level, scale) - mean) / std, input);
    }
  }

  // Writes `count` pixels, starting at element `at` of `data`.
  void Write(const uint8_t* levels, int count, void* data, size_t at) const {
    int done = 0;
    for (; dense_floats_ && done + kLanes <= count; done += kLanes) {
      WriteFloats(Load(levels + done), static_cast<float*>(data) + at + done);
    }
    switch (element_size_) {
      case 1:
        return LookUp(levels, done, count, static_cast<uint8_t*>(data) + at);
      case 2:
        return LookUp(levels, done, count, static_cast<uint16_t*>(data) + at);
      case 4:
        return LookUp(levels, done, count, static_cast<uint32_t*>(data) + at);
      default:
        return LookUp(levels, done, count, static_cast<uint64_t*>(data) + at);
    }
  }

 private:
  void WriteFloats(Bytes levels, float* out) const {
    const Bytes low = ZipLow(levels, Bytes{}), high = ZipHigh(levels, Bytes{});
    const auto scaled = [this](Bytes four) {
      return __builtin_convertvector(Ints(four), Floats) * slope_ + zero_;
    };
    const Floats values[] = {scaled(ZipLow(low, Bytes{})), scaled(ZipHigh(low, Bytes{})),
                             scaled(ZipLow(high, Bytes{})), scaled(ZipHigh(high, Bytes{}))};
    std::memcpy(out, values, sizeof values);
  }

  template <typename Element>
  void LookUp(const uint8_t* levels, int begin, int end, Element* out) const {
    const size_t step = step_;
    for (int i = begin; i < end; ++i) out[i * step] = static_cast<Element>(table_[levels[i]]);
  }

  size_t element_size_;
  size_t step_;
  bool dense_floats_;
  float slope_;
  float zero_;
  uint64_t table_[256];
};

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_NORMALIZE_H_
