#include "jpeg.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>

// It needs FILE and size_t declared first.
#include <jpeglib.h>

namespace {

// Debian builds libjpeg with unwind tables, so an exception can pass through it.
jpeg_error_mgr* Throwing(jpeg_error_mgr* errors) {
  jpeg_std_error(errors)->error_exit = [](j_common_ptr info) {
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    throw std::runtime_error(message);
  };
  return errors;
}

}  // namespace

cv::Mat DecodeJpeg(const std::vector<unsigned char>& bytes) {
  jpeg_error_mgr errors;
  jpeg_decompress_struct info;
  info.err = Throwing(&errors);
  jpeg_create_decompress(&info);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &info, jpeg_destroy_decompress);
  jpeg_mem_src(&info, bytes.data(), bytes.size());
  jpeg_read_header(&info, TRUE);
  info.out_color_space = JCS_GRAYSCALE;
  jpeg_start_decompress(&info);
  cv::Mat grey(info.output_height, info.output_width, CV_8UC1);
  for (int y = 0; y < grey.rows; ++y) {
    JSAMPROW row = grey.ptr(y);
    jpeg_read_scanlines(&info, &row, 1);
  }
  return grey;
}

std::vector<unsigned char> EncodeJpeg(const cv::Mat& grey) {
  jpeg_error_mgr errors;
  jpeg_compress_struct info;
  info.err = Throwing(&errors);
  jpeg_create_compress(&info);
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> owner(
      &info, jpeg_destroy_compress);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = grey.cols;
  info.image_height = grey.rows;
  info.input_components = 1;
  info.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  jpeg_start_compress(&info, TRUE);
  for (int y = 0; y < grey.rows; ++y) {
    JSAMPROW row = const_cast<JSAMPROW>(grey.ptr(y));
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  std::vector<unsigned char> bytes(data, data + size);
  std::free(data);
  return bytes;
}
