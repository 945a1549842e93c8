// Resampling along one axis. The filters widen as the picture shrinks, so nothing aliases, and they
// are placed and rounded as Pillow's are.
#ifndef CROSSDEPLOY_API_IMAGE_FILTER_H_
#define CROSSDEPLOY_API_IMAGE_FILTER_H_

#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

#include "simd.h"

namespace crossdeploy::image {

// A product that is rounded by itself. Fused with an addition, it could tip a tie the other way.
inline double Product(double a, double b) {
  const volatile double product = a * b;
  return product;
}

inline double Sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

inline double CatmullRom(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

struct Interpolation {
  std::string_view name;
  double radius;
  double (*weight)(double distance);  // null for the nearest pixel
};

inline constexpr Interpolation kInterpolations[] = {
    {"nearest", 0, nullptr},
    {"area", 0.5, [](double x) { return x > -0.5 && x <= 0.5 ? 1.0 : 0.0; }},
    {"bilinear", 1, [](double x) { return std::max(1 - std::abs(x), 0.0); }},
    {"bicubic", 2, CatmullRom},
    {"lanczos", 3, [](double x) { return std::abs(x) < 3 ? Sinc(x) * Sinc(x / 3) : 0; }},
};

// One axis of the upright frame: the part of it that is kept, and where that goes in the input.
struct Axis {
  double Scale() const { return static_cast<double>(end - begin) / count; }

  int length;
  bool reversed;  // It runs against the stored axis.
  float begin;
  float end;
  int offset;  // The width of the letterbox's first bar.
  int count;
};

class Filter {
 public:
  // The stored pixels that it reads.
  int begin() const { return begin_; }
  int end() const { return end_; }

  void Plan(const Axis& axis, const Interpolation& interpolation) {
    spans_.clear();
    weights_.clear();
    begin_ = axis.length;
    end_ = 0;
    const double scale = axis.Scale(), width = std::max(scale, 1.0);
    const double radius = Product(interpolation.radius, width), inverse_width = 1 / width;
    double nearest = axis.begin + scale / 2;
    for (int i = 0; i < axis.count; ++i, nearest += scale) {
      if (interpolation.weight == nullptr) {
        exact_.assign(1, 1);
        Add(axis, std::min(static_cast<int>(nearest), axis.length - 1));
        continue;
      }
      const double center = axis.begin + Product(i + 0.5, scale);
      const int first = std::clamp(static_cast<int>(center - radius + 0.5), 0, axis.length - 1);
      const int last = std::clamp(static_cast<int>(center + radius + 0.5), first + 1, axis.length);
      exact_.clear();
      for (int x = first; x < last; ++x) {
        exact_.push_back(interpolation.weight((x - center + 0.5) * inverse_width));
      }
      Add(axis, first);
    }
  }

  // Output `index`, for 16 lines at once. Stored pixel x is at `pixels[(x - origin) * step]`. The
  // place of the pixel at end() must be readable too.
  [[gnu::always_inline]] Bytes Apply(int index, const uint8_t* pixels, int origin,
                                     size_t step) const {
    const Span span = spans_[index];
    pixels += (span.first - origin) * step;
    if (span.count == 1) return Load(pixels);
    const Ints half = Ints{} + (1 << (kWeightBits - 1));
    Ints sums[4] = {half, half, half, half};
    for (int i = 0; i < span.count; i += 2, pixels += 2 * step) {
      AddProducts(sums, Load(pixels), Load(pixels + step), &weights_[span.weights + i]);
    }
    return Narrow(Narrow(sums[0] >> kWeightBits, sums[1] >> kWeightBits),
                  Narrow(sums[2] >> kWeightBits, sums[3] >> kWeightBits));
  }

 private:
  static constexpr int kWeightBits = 14;

  struct Span {
    int first;
    int count;
    int weights;  // where they start
  };

  // Adds an output whose weights are in `exact_`, from the upright pixel `first` on.
  void Add(const Axis& axis, int first) {
    const auto negligible = [](double weight) { return std::abs(weight) < 1e-9; };
    while (exact_.size() > 1 && negligible(exact_.back())) exact_.pop_back();
    for (; exact_.size() > 1 && negligible(exact_.front()); ++first) exact_.erase(exact_.begin());
    const int count = static_cast<int>(exact_.size());
    if (axis.reversed) {
      first = axis.length - first - count;
      std::reverse(exact_.begin(), exact_.end());
    }
    spans_.push_back({first, count, static_cast<int>(weights_.size())});
    begin_ = std::min(begin_, first);
    end_ = std::max(end_, first + count);
    if (count == 1) return;

    // Rounding the running sum keeps the total exact, however many small weights there are.
    double total = 0, sum = 0;
    for (double weight : exact_) total += weight;
    long given = 0;
    for (double weight : exact_) {
      sum += weight;
      const long due = std::lround(sum / total * (1 << kWeightBits));
      weights_.push_back(static_cast<int16_t>(due - given));
      given = due;
    }
    if (count % 2 != 0) weights_.push_back(0);
  }

  std::vector<Span> spans_;
  std::vector<int16_t> weights_;
  std::vector<double> exact_;
  int begin_ = 0;
  int end_ = 0;
};

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_FILTER_H_
