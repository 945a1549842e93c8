// Checks a caller's cd_image, and describes every pixel format in one way.
#ifndef CROSSDEPLOY_API_IMAGE_FRAME_H_
#define CROSSDEPLOY_API_IMAGE_FRAME_H_

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "../failure.h"

namespace crossdeploy::image {

inline constexpr size_t kMaxPixelStride = 16;

struct Plane {
  const uint8_t* Row(int y) const { return data + (y >> y_shift) * row_stride; }

  const uint8_t* data;
  size_t row_stride;
  int pixel_stride;
  int row_bytes;  // that may be read in each row
  int y_shift;    // 1 if it has half as many rows as the frame
};

// Where the samples of R, G, B, Y, U or V are.
struct Component {
  int Offset(int x) const { return first + (x >> x_shift) * step; }

  int plane;
  int first;
  int step;
  int x_shift;  // 1 if it has half as many columns as the frame
};

struct Frame {
  int width;
  int height;
  int plane_count;
  int component_count;  // 1 for grey
  bool yuv;
  Plane planes[3];
  Component components[3];  // R, G and B, or Y, U and V
};

[[noreturn, gnu::format(printf, 1, 2)]] inline void Refuse(const char* format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw Failure(CD_ERROR_ARGUMENT, message);
}

inline Plane CheckPlane(const cd_plane& given, int index, int columns, int rows, int pixel_size) {
  if (given.data == nullptr) Refuse("plane %d is NULL", index);
  const size_t pixel_stride = given.pixel_stride != 0 ? given.pixel_stride : pixel_size;
  if (pixel_stride < static_cast<size_t>(pixel_size) || pixel_stride > kMaxPixelStride) {
    Refuse("the pixel stride of plane %d must be from %d to %zu, not %zu", index, pixel_size,
           kMaxPixelStride, pixel_stride);
  }
  const size_t row_bytes = (columns - 1) * pixel_stride + pixel_size;
  const size_t row_stride = given.row_stride != 0 ? given.row_stride : columns * pixel_stride;
  if (row_stride < row_bytes) {
    Refuse("a row of plane %d has %zu bytes, and its row stride is only %zu", index, row_bytes,
           row_stride);
  }
  if (given.size < row_bytes ||
      (given.size - row_bytes) / row_stride + 1 < static_cast<size_t>(rows)) {
    Refuse("plane %d has %zu bytes, too few for %d rows of %zu bytes with a row stride of %zu",
           index, given.size, rows, row_bytes, row_stride);
  }
  return {static_cast<const uint8_t*>(given.data), row_stride, static_cast<int>(pixel_stride),
          static_cast<int>(row_bytes), 0};
}

// Adds planes of half the width and height. One with no pointer follows the plane before it, and
// takes its row stride from the first plane's, as in V4L2.
inline void AddChromaPlanes(const cd_image& image, int count, Frame* frame) {
  const int columns = (image.width + 1) / 2, rows = (image.height + 1) / 2;
  const int pixel_size = count == 1 ? 2 : 1;
  size_t size_before = image.planes[0].size;
  for (int index = 1; index <= count; ++index) {
    cd_plane given = image.planes[index];
    if (given.data == nullptr) {
      const Plane& before = frame->planes[index - 1];
      const size_t rows_before = index == 1 ? image.height : rows;
      const size_t used = before.row_stride > size_before / rows_before
                              ? size_before
                              : before.row_stride * rows_before;
      given.data = before.data + used;
      given.size = size_before - used;
      if (given.row_stride == 0) {
        given.row_stride =
            std::max<size_t>(frame->planes[0].row_stride / count, columns * pixel_size);
      }
    }
    frame->planes[index] = CheckPlane(given, index, columns, rows, pixel_size);
    frame->planes[index].y_shift = 1;
    size_before = given.size;
  }
  frame->plane_count += count;
}

// Android gives NV12 and NV21 as separate planes of U and V. Reading them as one halves the work.
inline void JoinChromaPlanes(Frame* frame) {
  Plane &u = frame->planes[1], &v = frame->planes[2];
  if (u.pixel_stride != 2 || v.pixel_stride != 2 || u.row_stride != v.row_stride) return;
  const bool v_first = v.data + 1 == u.data;
  if (!v_first && u.data + 1 != v.data) return;
  if (v_first) u.data = v.data;
  u.row_bytes += 1;
  frame->plane_count = 2;
  frame->components[1] = {1, v_first ? 1 : 0, 2, 1};
  frame->components[2] = {1, v_first ? 0 : 1, 2, 1};
}

inline void CheckSettings(const cd_image& image) {
  if (image.struct_size < sizeof(cd_image))
    Refuse("set the frame's struct_size to sizeof(cd_image)");
  if (std::min(image.width, image.height) < 1 ||
      std::max(image.width, image.height) > CD_MAX_IMAGE_SIDE) {
    Refuse("the frame is %d by %d pixels, and each side must be from 1 to %d", image.width,
           image.height, CD_MAX_IMAGE_SIDE);
  }
  if (image.rotation < 0 || image.rotation >= 360 || image.rotation % 90 != 0) {
    Refuse("the rotation must be 0, 90, 180 or 270, not %d", image.rotation);
  }
  if (image.color_space < CD_COLOR_BT601_LIMITED || image.color_space > CD_COLOR_BT709_FULL) {
    Refuse("there is no colour space %d; use a CD_COLOR_ constant", image.color_space);
  }
}

inline Frame CheckFrame(const cd_image& image) {
  CheckSettings(image);
  Frame frame{image.width, image.height, 1, 3, false, {}, {}};
  const auto first_plane = [&](int columns, int pixel_size) {
    frame.planes[0] = CheckPlane(image.planes[0], 0, columns, image.height, pixel_size);
    return frame.planes[0].pixel_stride;
  };
  Component* components = frame.components;
  switch (const cd_pixel_format format = image.format) {
    case CD_PIXEL_GRAY:
      frame.component_count = 1;
      components[0] = {0, 0, first_plane(image.width, 1), 0};
      return frame;
    case CD_PIXEL_RGB:
    case CD_PIXEL_BGR:
    case CD_PIXEL_RGBA:
    case CD_PIXEL_BGRA: {
      const int step =
          first_plane(image.width, format == CD_PIXEL_RGB || format == CD_PIXEL_BGR ? 3 : 4);
      const bool red_first = format == CD_PIXEL_RGB || format == CD_PIXEL_RGBA;
      for (int i = 0; i < 3; ++i) components[i] = {0, red_first ? i : 2 - i, step, 0};
      return frame;
    }
    case CD_PIXEL_YUYV:
    case CD_PIXEL_UYVY: {
      if (first_plane((image.width + 1) / 2 * 2, 2) != 2)
        Refuse("the pixel stride of plane 0 must be 2");
      const int luma = format == CD_PIXEL_YUYV ? 0 : 1;
      components[0] = {0, luma, 2, 0};
      components[1] = {0, 1 - luma, 4, 1};
      components[2] = {0, 3 - luma, 4, 1};
      break;
    }
    case CD_PIXEL_NV12:
    case CD_PIXEL_NV21:
      components[0] = {0, 0, first_plane(image.width, 1), 0};
      AddChromaPlanes(image, 1, &frame);
      components[1] = {1, format == CD_PIXEL_NV12 ? 0 : 1, frame.planes[1].pixel_stride, 1};
      components[2] = {1, format == CD_PIXEL_NV12 ? 1 : 0, frame.planes[1].pixel_stride, 1};
      break;
    case CD_PIXEL_YUV420:
      components[0] = {0, 0, first_plane(image.width, 1), 0};
      AddChromaPlanes(image, 2, &frame);
      for (int i : {1, 2}) components[i] = {i, 0, frame.planes[i].pixel_stride, 1};
      JoinChromaPlanes(&frame);
      break;
    default:
      Refuse("there is no pixel format %d; use a CD_PIXEL_ constant", format);
  }
  frame.yuv = true;
  return frame;
}

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_FRAME_H_
