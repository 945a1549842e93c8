// A frame is read in bands, which are converted and resized across while they are in the cache. The
// result is then resized down and normalised, a row at a time. Each stage rounds to 8 bits, and
// they run in Pillow's order: with the sharper filters, another order would clip other pixels.
#include "image.h"

#include <array>

#include "image/color.h"
#include "image/geometry.h"
#include "image/normalize.h"

namespace crossdeploy {
namespace image {
namespace {

int RoundUp(int count) { return (count + kLanes - 1) / kLanes * kLanes; }

void ExpectKnown(bool known, const char* key) {
  if (known) return;
  throw Failure(CD_ERROR_UNSUPPORTED,
                std::string("this libtvm_runtime.so does not know its image's ") + key +
                    "; use the one that was built with it");
}

const Interpolation& InterpolationNamed(std::string_view name) {
  const auto* found = std::find_if(std::begin(kInterpolations), std::end(kInterpolations),
                                   [&](const Interpolation& each) { return each.name == name; });
  ExpectKnown(found != std::end(kInterpolations), "interpolation");
  return *found;
}

int SizeOf(char axis, const ImageSpec& spec, const cd_tensor_info& input) {
  const size_t index = spec.layout.find(axis);
  ExpectKnown(spec.layout.size() == input.rank && index < input.rank && input.shape[index] > 0,
              "layout");
  return static_cast<int>(input.shape[index]);
}

class BandPreprocessor final : public Preprocessor {
 public:
  BandPreprocessor(const ImageSpec& spec, const cd_tensor_info& input)
      : spec_(spec),
        interpolation_(InterpolationNamed(spec.interpolation)),
        width_(SizeOf('w', spec, input)),
        height_(SizeOf('h', spec, input)),
        channels_(SizeOf('c', spec, input)),
        planar_(spec.layout.ends_with("chw")),
        bgr_(spec.color == "bgr"),
        image_bytes_(input.element_size * channels_ * height_ * width_),
        input_bytes_(input.size),
        bar_(width_, static_cast<uint8_t>(spec.pad)),
        row_(width_ + kLanes) {
    ExpectKnown(spec.fit == "crop" || spec.fit == "letterbox" || spec.fit == "stretch", "fit");
    ExpectKnown(channels_ == 3 ? bgr_ || spec.color == "rgb" : channels_ == 1, "color");
    ExpectKnown(!spec.mean.empty() && !spec.std.empty(), "mean and std");
    for (int c = 0; c < channels_; ++c) {
      normalizers_.emplace_back(spec.scale, spec.mean[c % spec.mean.size()],
                                spec.std[c % spec.std.size()], input, planar_ ? 1 : channels_);
    }
  }

  cd_image_mapping Apply(const cd_image& image, void* data) override {
    const Frame frame = CheckFrame(image);
    Plan(image);
    // A grey frame has one channel until the end, whatever the input has.
    const int channels = std::min(channels_, frame.component_count);
    ResizeAcross(frame, image.color_space, channels);
    ResizeDown(channels, data);
    // Every image of a batch is the same.
    for (size_t at = image_bytes_; at < input_bytes_; at += image_bytes_) {
      std::memcpy(static_cast<char*>(data) + at, data, image_bytes_);
    }
    return MappingOf(geometry_);
  }

 private:
  void Plan(const cd_image& image) {
    const std::array<int, 4> wanted{image.width, image.height, image.rotation, image.mirror};
    if (wanted == planned_) return;
    planned_ = {};
    geometry_ = Fit(image, spec_, width_, height_);
    across_.Plan(geometry_.across, interpolation_);
    down_.Plan(geometry_.down, interpolation_);
    first_line_ = down_.begin() / 2 * 2;  // A band must not split a pair that shares its chroma.
    row_stride_ = RoundUp(geometry_.across.count);
    const uint64_t size =
        uint64_t{row_stride_} * (RoundUp(down_.end() - first_line_) + 1) * channels_;
    if (size > narrowed_.max_size()) throw std::bad_alloc();
    AtLeast(&narrowed_, static_cast<size_t>(size));
    planned_ = wanted;
  }

  // A row that has been resized across. The rows of the channels take turns.
  uint8_t* Narrowed(int line, int channel) {
    return &narrowed_[((line - first_line_) * channels_ + channel) * row_stride_];
  }

  void ResizeAcross(const Frame& frame, cd_color_space space, int channel_count) {
    const int begin = across_.begin(), end = across_.end();
    for (int line = first_line_; line < down_.end(); line += kLanes) {
      Channel channels[3];
      if (geometry_.turned) {
        reader_.ReadColumns(frame, line, begin, end, channels);
      } else {
        reader_.ReadRows(frame, line, begin, end, channels);
      }
      if (frame.yuv) converter_.YuvToRgb(space, begin, end, channels);
      if (channel_count < frame.component_count) converter_.RgbToGray(begin, end, channels);
      for (int c = 0; c < channel_count; ++c) ResizeBand(channels[c], Narrowed(line, c));
    }
  }

  void ResizeBand(const Channel channel, uint8_t* rows) const {
    const int count = geometry_.across.count;
    const size_t stride = row_stride_ * channels_;
    Bytes columns[kLanes] = {};
    for (int x = 0; x < count; x += kLanes) {
      for (int i = 0; i < std::min(kLanes, count - x); ++i) {
        columns[i] = across_.Apply(x + i, channel.data, channel.origin, channel.step);
      }
      Transpose([&](int i) { return columns[i]; },
                [&](int i, Bytes row) { Store(rows + i * stride + x, row); });
    }
  }

  void ResizeDown(int channel_count, void* data) {
    const int left = geometry_.across.offset, count = geometry_.across.count;
    uint8_t* const row = row_.data();
    std::copy_n(bar_.data(), left, row);
    for (int y = 0; y < height_; ++y) {
      const int index = y - geometry_.down.offset;
      const bool in_bar = index < 0 || index >= geometry_.down.count;
      for (int c = 0; c < channels_; ++c) {
        if (!in_bar && c < channel_count) {
          const uint8_t* lines = Narrowed(first_line_, bgr_ ? channel_count - 1 - c : c);
          for (int x = 0; x < count; x += kLanes) {
            Store(row + left + x,
                  down_.Apply(index, lines + x, first_line_, row_stride_ * channels_));
          }
          std::copy_n(bar_.data(), width_ - left - count, row + left + count);
        }
        const size_t start = static_cast<size_t>(y) * width_;
        const size_t at =
            planar_ ? static_cast<size_t>(c) * height_ * width_ + start : start * channels_ + c;
        normalizers_[c].Write(in_bar ? bar_.data() : row, width_, data, at);
      }
    }
  }

  const ImageSpec spec_;
  const Interpolation& interpolation_;
  const int width_;
  const int height_;
  const int channels_;
  const bool planar_;
  const bool bgr_;
  const size_t image_bytes_;
  const size_t input_bytes_;
  const std::vector<uint8_t> bar_;  // A row of the letterbox's grey.
  std::vector<uint8_t> row_;
  std::vector<Normalizer> normalizers_;

  std::array<int, 4> planned_{};
  Geometry geometry_{};
  Filter across_;
  Filter down_;
  int first_line_ = 0;
  size_t row_stride_ = 0;
  std::vector<uint8_t> narrowed_;
  BandReader reader_;
  ColorConverter converter_;
};

}  // namespace
}  // namespace image

std::unique_ptr<Preprocessor> MakePreprocessor(const ImageSpec& spec, const cd_tensor_info& input) {
  return std::make_unique<image::BandPreprocessor>(spec, input);
}

}  // namespace crossdeploy
