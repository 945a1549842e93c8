// Reads a band of 16 rows of the upright frame, so that one vector holds one column of the band.
// Everything after that works on whole vectors, whatever the format, strides and rotation.
#ifndef CROSSDEPLOY_API_IMAGE_BAND_H_
#define CROSSDEPLOY_API_IMAGE_BAND_H_

#include <vector>

#include "frame.h"
#include "simd.h"

namespace crossdeploy::image {

// One channel of a band. Positions are those of the stored frame.
struct Channel {
  Bytes At(int position) const { return Load(data + ((position >> shift) - origin) * step); }

  const uint8_t* data;
  int origin;
  size_t step;
  int shift;
};

inline uint8_t* AtLeast(std::vector<uint8_t>* buffer, size_t size) {
  if (buffer->size() < size) buffer->resize(size);
  return buffer->data();
}

// Each reads positions `begin` to `end` of the band that starts at the stored row or column `line`.
// Lines beyond the frame repeat its last one. The place after a channel's last vector is readable.
class BandReader {
 public:
  // Transposing a plane's bytes also separates its channels.
  void ReadRows(const Frame& frame, int line, int begin, int end, Channel* channels) {
    for (int index = 0; index < frame.plane_count; ++index) {
      const Plane& plane = frame.planes[index];
      int first = plane.row_bytes, last = 0, step = 0;
      for (int i = 0; i < frame.component_count; ++i) {
        const Component& component = frame.components[i];
        if (component.plane != index) continue;
        first = std::min(first, component.Offset(begin));
        last = std::max(last, component.Offset(end - 1));
        step = std::max(step, component.step);
      }
      const uint8_t* rows[kLanes];
      for (int i = 0; i < kLanes; ++i)
        rows[i] = plane.Row(std::min(line + i, frame.height - 1)) + first;
      const int count = last + 1 - first;
      uint8_t* columns = AtLeast(&buffers_[index], (count + step) * kLanes);
      TransposeRows(rows, count, columns);
      for (int i = 0; i < frame.component_count; ++i) {
        const Component& component = frame.components[i];
        if (component.plane != index) continue;
        channels[i] = {columns + (component.Offset(begin) - first) * kLanes,
                       begin >> component.x_shift, static_cast<size_t>(component.step) * kLanes,
                       component.x_shift};
      }
    }
  }

  // `line` must be even.
  void ReadColumns(const Frame& frame, int line, int begin, int end, Channel* channels) {
    for (int i = 0; i < frame.component_count; ++i) {
      const Component& component = frame.components[i];
      const Plane& plane = frame.planes[component.plane];
      const int first = begin >> plane.y_shift, count = ((end - 1) >> plane.y_shift) + 1 - first;
      uint8_t* out = AtLeast(&buffers_[i], (count + 1) * kLanes);
      channels[i] = {out, first, kLanes, plane.y_shift};

      const int offset = component.Offset(line);
      const auto read = [&](auto gather) {
        const uint8_t* start = plane.Row(begin) + offset;
        const size_t stride = plane.row_stride;
        const bool doubled = component.x_shift != 0;
        for (int y = 0, rows = count; y < rows; ++y) {
          const Bytes samples = gather(start + y * stride);
          Store(out + y * kLanes, doubled ? ZipLow(samples, samples) : samples);
        }
      };
      const auto evens = [](const uint8_t* at) { return Evens(Load(at), Load(at + kLanes)); };
      const int step = component.step;
      const bool fits = offset + step * kLanes <= plane.row_bytes;
      if (fits && step == 1) {
        read(Load);
      } else if (fits && step == 2) {
        read(evens);
      } else if (fits && step == 4) {
        read([&](const uint8_t* at) { return Evens(evens(at), evens(at + 2 * kLanes)); });
      } else {
        const int last = component.Offset(frame.width - 1) - offset;
        read([=](const uint8_t* at) {
          uint8_t samples[kLanes];
#pragma GCC unroll 16
          for (int lane = 0; lane < kLanes; ++lane) samples[lane] = at[std::min(lane * step, last)];
          return Load(samples);
        });
      }
    }
  }

 private:
  static void TransposeRows(const uint8_t* const* rows, int count, uint8_t* columns) {
    if (count < kLanes) {
      for (int i = 0; i < count * kLanes; ++i) columns[i] = rows[i % kLanes][i / kLanes];
      return;
    }
    for (int next = 0; next < count; next += kLanes) {
      const size_t at = std::min(next, count - kLanes);  // The last block overlaps the one before.
      Transpose([&](int i) { return Load(rows[i] + at); },
                [&](int i, Bytes column) { Store(columns + (at + i) * kLanes, column); });
    }
  }

  std::vector<uint8_t> buffers_[3];
};

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_BAND_H_
