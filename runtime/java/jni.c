/* The native methods of crossdeploy.runtime.Native. This is C, so it needs no C++ library. */
#include <jni.h>
#include <stdint.h>
#include <string.h>

#include "crossdeploy.h"

#define UNUSED __attribute__((unused))
#define METHOD JNIEnv *env UNUSED, jclass owner UNUSED

/* As in Native.java. */
enum { NAME, NOTICE, DESCRIPTION, LABEL, INPUT_NAME, INPUT_TYPE, OUTPUT_NAME, OUTPUT_TYPE };
enum { FORMAT, WIDTH, HEIGHT, COLOR_SPACE, ROTATION, MIRROR, SETTING_COUNT };
enum { MAX_PLANES = 3 };
_Static_assert(CD_ALIGNMENT == 64, "Native.ALIGNMENT must match");

/* Where a JNI call gives NULL, it has thrown OutOfMemoryError, and what we return is not read. */

static cd_model* model_of(jlong handle) { return (cd_model*)(uintptr_t)handle; }

static const cd_tensor_info* tensor_of(jlong handle, jboolean output, jint index) {
  return (output ? cd_model_output_info : cd_model_input_info)(model_of(handle), index);
}

static char* data_of(JNIEnv* env, jobject buffer, jint offset) {
  char* start = buffer != NULL ? (*env)->GetDirectBufferAddress(env, buffer) : NULL;
  return start != NULL ? start + offset : NULL;
}

static jbyteArray bytes_of(JNIEnv* env, const char* text) {
  const jsize length = (jsize)strlen(text);
  jbyteArray bytes = (*env)->NewByteArray(env, length);
  if (bytes != NULL) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte*)text);
  return bytes;
}

static jbyteArray last_error(METHOD) { return bytes_of(env, cd_last_error()); }

static jlong address(METHOD, jobject buffer) { return (jlong)(uintptr_t)data_of(env, buffer, 0); }

static jint open_model(METHOD, jbyteArray path, jlongArray result) {
  jbyte* bytes = (*env)->GetByteArrayElements(env, path, NULL);
  if (bytes == NULL) return CD_ERROR_MEMORY;
  cd_model* model;
  const cd_status status = cd_model_open((const char*)bytes, &model);
  (*env)->ReleaseByteArrayElements(env, path, bytes, JNI_ABORT);
  const jlong handle = (jlong)(uintptr_t)model;
  (*env)->SetLongArrayRegion(env, result, 0, 1, &handle);
  return status;
}

static void close_model(METHOD, jlong handle) { cd_model_close(model_of(handle)); }

static jbyteArray text(METHOD, jlong handle, jint what, jint index) {
  switch (what) {
    case NAME:
      return bytes_of(env, cd_model_name(model_of(handle)));
    case NOTICE:
      return bytes_of(env, cd_model_notice(model_of(handle)));
    case DESCRIPTION:
      return bytes_of(env, cd_model_describe(model_of(handle)));
    case LABEL:
      return bytes_of(env, cd_model_label(model_of(handle), index));
    case INPUT_NAME:
    case OUTPUT_NAME:
      return bytes_of(env, tensor_of(handle, what == OUTPUT_NAME, index)->name);
    default:
      return bytes_of(env, tensor_of(handle, what == OUTPUT_TYPE, index)->dtype);
  }
}

static jint label_count(METHOD, jlong handle) {
  return (jint)cd_model_label_count(model_of(handle));
}

static jint count(METHOD, jlong handle, jboolean output) {
  return (jint)(output ? cd_model_output_count : cd_model_input_count)(model_of(handle));
}

static jlongArray sizes(METHOD, jlong handle, jboolean output, jint index) {
  const cd_tensor_info* tensor = tensor_of(handle, output, index);
  const jlong first[] = {(jlong)tensor->element_size, (jlong)tensor->size};
  const jsize rank = (jsize)tensor->rank;
  jlongArray result = (*env)->NewLongArray(env, 2 + rank);
  if (result == NULL) return NULL;
  (*env)->SetLongArrayRegion(env, result, 0, 2, first);
  if (rank != 0) (*env)->SetLongArrayRegion(env, result, 2, rank, (const jlong*)tensor->shape);
  return result;
}

static jbyteArray axis_name(METHOD, jlong handle, jint index, jint axis) {
  return bytes_of(env, cd_model_input_axis(model_of(handle), index, axis)->name);
}

static jlongArray axis_sizes(METHOD, jlong handle, jint index, jint axis) {
  const cd_axis_info* info = cd_model_input_axis(model_of(handle), index, axis);
  const jlong first[] = {info->min, info->max, info->step, info->typical};
  const jsize listed = (jsize)info->value_count;
  jlongArray result = (*env)->NewLongArray(env, 4 + listed);
  if (result == NULL) return NULL;
  (*env)->SetLongArrayRegion(env, result, 0, 4, first);
  if (listed != 0) (*env)->SetLongArrayRegion(env, result, 4, listed, (const jlong*)info->values);
  return result;
}

static jint set_input_shape(METHOD, jlong handle, jint index, jlongArray shape) {
  const size_t rank = (size_t)(*env)->GetArrayLength(env, shape);
  jlong* lengths = (*env)->GetLongArrayElements(env, shape, NULL);
  if (lengths == NULL) return CD_ERROR_MEMORY;
  const cd_status status =
      cd_model_set_input_shape(model_of(handle), index, (const int64_t*)lengths, rank);
  (*env)->ReleaseLongArrayElements(env, shape, lengths, JNI_ABORT);
  return status;
}

static jint set_seed(METHOD, jlong handle, jlong seed) {
  return cd_model_set_seed(model_of(handle), (uint64_t)seed);
}

static jint find(METHOD, jlong handle, jboolean output, jbyteArray name, jintArray result) {
  jbyte* bytes = (*env)->GetByteArrayElements(env, name, NULL);
  if (bytes == NULL) return CD_ERROR_MEMORY;
  size_t found = 0;
  const cd_status status = (output ? cd_model_output_index : cd_model_input_index)(
      model_of(handle), (const char*)bytes, &found);
  (*env)->ReleaseByteArrayElements(env, name, bytes, JNI_ABORT);
  const jint index = (jint)found;
  (*env)->SetIntArrayRegion(env, result, 0, 1, &index);
  return status;
}

static jint threads(METHOD, jlong handle) { return cd_model_threads(model_of(handle)); }

static jint set_threads(METHOD, jlong handle, jint threads) {
  return cd_model_set_threads(model_of(handle), threads);
}

static cd_status copy(jlong handle, jboolean output, jint index, void* data, size_t size) {
  return output ? cd_model_get_output(model_of(handle), index, data, size)
                : cd_model_set_input(model_of(handle), index, data, size);
}

static jint copy_buffer(METHOD, jlong handle, jboolean output, jint index, jobject buffer,
                        jint offset, jint size) {
  return copy(handle, output, index, data_of(env, buffer, offset), size);
}

static jint copy_array(METHOD, jlong handle, jboolean output, jint index, jobject array,
                       jlong size) {
  if (size == 0) return copy(handle, output, index, NULL, 0);
  void* data = (*env)->GetPrimitiveArrayCritical(env, array, NULL);
  if (data == NULL) return CD_ERROR_MEMORY;
  const cd_status status = copy(handle, output, index, data, (size_t)size);
  (*env)->ReleasePrimitiveArrayCritical(env, array, data, output ? 0 : JNI_ABORT);
  return status;
}

static jint bind_buffer(METHOD, jlong handle, jboolean output, jint index, jobject buffer,
                        jint offset, jint size) {
  char* data = data_of(env, buffer, offset);
  return output ? cd_model_bind_output(model_of(handle), index, data, size)
                : cd_model_bind_input(model_of(handle), index, data, size);
}

static jint set_image(METHOD, jlong handle, jint index, jintArray settings, jobjectArray planes,
                      jintArray strides, jdoubleArray result) {
  jint setting[SETTING_COUNT], stride[2 * MAX_PLANES];
  jsize plane_count = (*env)->GetArrayLength(env, planes);
  if (plane_count > MAX_PLANES) plane_count = MAX_PLANES;
  (*env)->GetIntArrayRegion(env, settings, 0, SETTING_COUNT, setting);
  (*env)->GetIntArrayRegion(env, strides, 0, 2 * plane_count, stride);
  cd_image image = {.struct_size = sizeof image,
                    .format = setting[FORMAT],
                    .width = setting[WIDTH],
                    .height = setting[HEIGHT],
                    .color_space = setting[COLOR_SPACE],
                    .rotation = setting[ROTATION],
                    .mirror = setting[MIRROR]};
  for (jsize i = 0; i < plane_count; ++i) {
    jobject buffer = (*env)->GetObjectArrayElement(env, planes, i);
    image.planes[i] = (cd_plane){.data = data_of(env, buffer, 0),
                                 .size = (size_t)(*env)->GetDirectBufferCapacity(env, buffer),
                                 .row_stride = stride[2 * i],
                                 .pixel_stride = stride[2 * i + 1]};
  }
  cd_image_mapping to = {0};
  const cd_status status = cd_model_set_image(model_of(handle), index, &image, &to);
  const jdouble mapping[] = {to.xx, to.xy, to.x0, to.yx, to.yy, to.y0};
  (*env)->SetDoubleArrayRegion(env, result, 0, 6, mapping);
  return status;
}

static jint run(METHOD, jlong handle) { return cd_model_run(model_of(handle)); }

static jint reset(METHOD, jlong handle) { return cd_model_reset(model_of(handle)); }

#define BUFFER "Ljava/nio/ByteBuffer;"

static const JNINativeMethod kMethods[] = {
    {"lastError", "()[B", last_error},
    {"address", "(" BUFFER ")J", address},
    {"open", "([B[J)I", open_model},
    {"close", "(J)V", close_model},
    {"text", "(JII)[B", text},
    {"labelCount", "(J)I", label_count},
    {"count", "(JZ)I", count},
    {"sizes", "(JZI)[J", sizes},
    {"axisName", "(JII)[B", axis_name},
    {"axisSizes", "(JII)[J", axis_sizes},
    {"setInputShape", "(JI[J)I", set_input_shape},
    {"setSeed", "(JJ)I", set_seed},
    {"find", "(JZ[B[I)I", find},
    {"threads", "(J)I", threads},
    {"setThreads", "(JI)I", set_threads},
    {"copyBuffer", "(JZI" BUFFER "II)I", copy_buffer},
    {"copyArray", "(JZILjava/lang/Object;J)I", copy_array},
    {"bind", "(JZI" BUFFER "II)I", bind_buffer},
    {"setImage", "(JI[I[" BUFFER "[I[D)I", set_image},
    {"run", "(J)I", run},
    {"reset", "(J)I", reset},
};

JNIEXPORT jint JNI_OnLoad(JavaVM* machine, void* reserved UNUSED) {
  JNIEnv* env;
  if ((*machine)->GetEnv(machine, (void**)&env, JNI_VERSION_1_6) != JNI_OK) return JNI_ERR;
  jclass owner = (*env)->FindClass(env, "crossdeploy/runtime/Native");
  if (owner == NULL) return JNI_ERR;
  const jint method_count = sizeof kMethods / sizeof *kMethods;
  if ((*env)->RegisterNatives(env, owner, kMethods, method_count) != JNI_OK) return JNI_ERR;
  return JNI_VERSION_1_6;
}
