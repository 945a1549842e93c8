#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxHeader = 10000 }; /* NumPy's own limit */

static const char kMagic[] = "\x93NUMPY";
enum { kMagicSize = sizeof kMagic - 1 };

static const struct {
  const char* code;
  const char* name;
} kTypes[] = {
    {"b1", "bool"},   {"i1", "int8"},    {"i2", "int16"},   {"i4", "int32"},
    {"i8", "int64"},  {"u1", "uint8"},   {"u2", "uint16"},  {"u4", "uint32"},
    {"u8", "uint64"}, {"f2", "float16"}, {"f4", "float32"}, {"f8", "float64"},
};
enum { kTypeCount = sizeof kTypes / sizeof kTypes[0] };

/* Adds to a text as far as it has room. Always false, so that a reader can return it. */
__attribute__((format(printf, 2, 3))) static bool append(Text* to, const char* format, ...) {
  const size_t used = strlen(to->text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
  va_end(arguments);
  return false;
}

static void append_shape(Text* to, size_t rank, const int64_t* shape) {
  append(to, "(");
  for (size_t i = 0; i < rank; ++i) append(to, "%s%" PRId64, i != 0 ? ", " : "", shape[i]);
  append(to, rank == 1 ? ",)" : ")");
}

Text npy_describe(const cd_tensor_info* tensor) {
  Text text = {""};
  append(&text, "%s ", tensor->dtype);
  append_shape(&text, tensor->rank, tensor->shape);
  return text;
}

/* The header is a Python dictionary. Each take_ function skips spaces, then advances past one
 * thing if that comes next. */

static void skip_spaces(const char** at) { *at += strspn(*at, " \t\r\n"); }

static bool take(const char** at, const char* word) {
  skip_spaces(at);
  if (strncmp(*at, word, strlen(word)) != 0) return false;
  *at += strlen(word);
  return true;
}

static bool take_string(const char** at, char* text, size_t capacity) {
  if (!take(at, "'") && !take(at, "\"")) return false;
  const char quote = (*at)[-1];
  size_t length = 0;
  for (; **at != quote; ++*at) {
    if (**at < ' ' || **at > '~' || length + 1 == capacity) return false;
    text[length++] = **at;
  }
  ++*at;
  text[length] = '\0';
  return true;
}

static bool take_length(const char** at, int64_t* length) {
  skip_spaces(at);
  const size_t digits = strspn(*at, "0123456789");
  if (digits == 0 || digits > 18) return false;
  *length = strtoll(*at, NULL, 10);
  *at += digits;
  take(at, "L"); /* Python 2 wrote these. */
  return true;
}

static bool take_shape(const char** at, NpyHeader* header) {
  if (!take(at, "(")) return false;
  header->rank = 0;
  while (!take(at, ")")) {
    if (header->rank == kMaxRank || !take_length(at, &header->shape[header->rank++])) return false;
    if (!take(at, ",")) return take(at, ")");
  }
  return true;
}

static bool parse_header(const char* at, NpyHeader* header) {
  bool has_descr = false, has_order = false, has_shape = false;
  if (!take(&at, "{")) return false;
  while (!take(&at, "}")) {
    char key[16];
    bool valid = take_string(&at, key, sizeof key) && take(&at, ":");
    if (valid && strcmp(key, "descr") == 0) {
      valid = has_descr = take_string(&at, header->descr, sizeof header->descr);
    } else if (valid && strcmp(key, "fortran_order") == 0) {
      header->fortran_order = take(&at, "True");
      valid = has_order = header->fortran_order || take(&at, "False");
    } else if (valid && strcmp(key, "shape") == 0) {
      valid = has_shape = take_shape(&at, header);
    } else {
      return false;
    }
    if (!valid || (!take(&at, ",") && *at != '}')) return false;
  }
  return has_descr && has_order && has_shape;
}

bool npy_read_header(FILE* file, NpyHeader* header, Text* problem) {
  problem->text[0] = '\0';
  unsigned char start[kMagicSize + 2];
  if (fread(start, sizeof start, 1, file) != 1 || memcmp(start, kMagic, kMagicSize) != 0) {
    return append(problem, "it is not a .npy file, as numpy.save writes them");
  }
  const int version = start[kMagicSize];
  if (version < 1 || version > 3) return append(problem, "its .npy version is %d", version);

  uint32_t size = 0; /* Little-endian, like every CPU that we build for. */
  char text[kMaxHeader + 1];
  const bool has_size = fread(&size, version == 1 ? 2 : 4, 1, file) == 1;
  if (size > kMaxHeader) return append(problem, "its header is over %d bytes", kMaxHeader);
  if (!has_size || fread(text, 1, size, file) != size) {
    return append(problem, "it ends inside its header");
  }
  text[size] = '\0';
  return parse_header(text, header) ||
         append(problem, "its header is damaged, or is not that of an array of numbers");
}

static const char* type_name(const char* descr) {
  const char* code = descr + (*descr != '\0' && strchr("<>|=", *descr) != NULL);
  for (int i = 0; i < kTypeCount; ++i) {
    if (strcmp(code, kTypes[i].code) == 0) return kTypes[i].name;
  }
  return descr;
}

static void reverse_each_element(unsigned char* data, const cd_tensor_info* tensor) {
  const size_t width = tensor->element_size;
  for (unsigned char* element = data; element < data + tensor->size; element += width) {
    for (size_t low = 0, high = width - 1; low < high; ++low, --high) {
      const unsigned char byte = element[low];
      element[low] = element[high];
      element[high] = byte;
    }
  }
}

/* Reads elements that come with the first axis varying fastest, each straight into its place. */
static size_t read_column_major(FILE* file, const cd_tensor_info* tensor, unsigned char* data) {
  size_t stride[kMaxRank];
  int64_t index[kMaxRank] = {0};
  for (size_t axis = tensor->rank, step = tensor->element_size; axis-- > 0;) {
    stride[axis] = step;
    step *= (size_t)tensor->shape[axis];
  }
  size_t done = 0;
  for (size_t offset = 0; done < tensor->size;) {
    const size_t count = fread(data + offset, 1, tensor->element_size, file);
    done += count;
    if (count != tensor->element_size) break;
    for (size_t axis = 0; axis < tensor->rank; ++axis) {
      offset += stride[axis];
      if (++index[axis] < tensor->shape[axis]) break;
      offset -= stride[axis] * (size_t)tensor->shape[axis];
      index[axis] = 0;
    }
  }
  return done;
}

bool npy_read_data(FILE* file, const NpyHeader* header, const cd_tensor_info* tensor, void* data,
                   Text* problem) {
  problem->text[0] = '\0';
  const cd_tensor_info found = {
      .dtype = type_name(header->descr), .rank = header->rank, .shape = header->shape};
  bool same = strcmp(found.dtype, tensor->dtype) == 0 && found.rank == tensor->rank;
  for (size_t i = 0; same && i < found.rank; ++i) same = found.shape[i] == tensor->shape[i];
  if (!same) return append(problem, "it holds %s", npy_describe(&found).text);

  const size_t size = header->fortran_order ? read_column_major(file, tensor, data)
                                            : fread(data, 1, tensor->size, file);
  if (size != tensor->size) {
    return append(problem, "it ends after %zu of its %zu bytes of data", size, tensor->size);
  }
  if (header->descr[0] == '>') reverse_each_element(data, tensor);
  return true;
}

bool npy_write(FILE* file, const cd_tensor_info* tensor, const void* data) {
  Text header = {""};
  for (int i = 0; i < kTypeCount; ++i) {
    if (strcmp(tensor->dtype, kTypes[i].name) != 0) continue;
    append(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': ",
           tensor->element_size == 1 ? '|' : '<', kTypes[i].code);
  }
  if (header.text[0] == '\0') {
    errno = EINVAL;
    return false;
  }
  append_shape(&header, tensor->rank, tensor->shape);
  append(&header, ", }");

  /* Spaces and a newline bring the start of the data to a multiple of 64. */
  const int before = kMagicSize + 4;
  const int size = (before + (int)strlen(header.text) + 1 + 63) / 64 * 64 - before;
  return fprintf(file, "%s%c%c%c%c%-*s\n", kMagic, 1, 0, size & 255, size >> 8, size - 1,
                 header.text) > 0 &&
         fwrite(data, 1, tensor->size, file) == tensor->size;
}
