#include "exif.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { kUpright = 1, kOrientationTag = 0x112, kEntrySize = 12, kMaxExifSize = 1 << 16 };

static uint32_t number(const uint8_t* bytes, int size, bool big_endian) {
  uint32_t value = 0;
  for (int i = 0; i < size; ++i) value = value << 8 | bytes[big_endian ? i : size - 1 - i];
  return value;
}

/* Exif data is a TIFF file, and the orientation is in its first directory. */
static int read_tiff(FILE* file, size_t size) {
  static uint8_t tiff[kMaxExifSize];
  size = fread(tiff, 1, size < sizeof tiff ? size : sizeof tiff, file);
  if (size < 8) return kUpright;
  const bool big_endian = tiff[0] == 'M';
  size_t at = number(tiff + 4, 4, big_endian);
  if (at > size - 2) return kUpright;
  uint32_t count = number(tiff + at, 2, big_endian);
  for (at += 2; count > 0 && at + kEntrySize <= size; --count, at += kEntrySize) {
    if (number(tiff + at, 2, big_endian) != kOrientationTag) continue;
    const uint32_t orientation = number(tiff + at + 8, 2, big_endian);
    return orientation >= 1 && orientation <= 8 ? (int)orientation : kUpright;
  }
  return kUpright;
}

/* A segment is a marker, and a length that counts itself. */
static int read_jpeg(FILE* file) {
  enum { kApplication1 = 0xe1, kStartOfScan = 0xda };
  uint8_t head[10];
  for (long at = 2; fseek(file, at, SEEK_SET) == 0 && fread(head, sizeof head, 1, file) == 1;) {
    const uint32_t size = number(head + 2, 2, true);
    if (head[0] != 0xff || head[1] == kStartOfScan) break;
    if (head[1] == kApplication1 && size > 8 && memcmp(head + 4, "Exif\0", 6) == 0) {
      return read_tiff(file, size - 8);
    }
    at += head[1] == 0xff ? 1 : 2 + (long)size; /* Markers may be padded with 0xff. */
  }
  return kUpright;
}

/* A chunk is a length, a name, the data and a checksum. */
static int read_png(FILE* file) {
  uint8_t head[8];
  fseek(file, 8, SEEK_SET);
  while (fread(head, sizeof head, 1, file) == 1 && memcmp(head + 4, "IEND", 4) != 0) {
    const uint32_t size = number(head, 4, true);
    if (memcmp(head + 4, "eXIf", 4) == 0) return read_tiff(file, size);
    if (size > INT32_MAX - 4 || fseek(file, (long)size + 4, SEEK_CUR) != 0) break;
  }
  return kUpright;
}

int exif_orientation(FILE* file) {
  rewind(file);
  return getc(file) == 0xff ? read_jpeg(file) : read_png(file);
}
