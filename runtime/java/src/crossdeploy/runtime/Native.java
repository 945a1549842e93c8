package crossdeploy.runtime;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/**
 * crossdeploy.h, as jni.c registers it. Callers check their arguments first: nothing here does.
 * Text crosses as UTF-8 bytes, because JNI's own strings are in another encoding.
 */
final class Native {
  static final int ALIGNMENT = 64;

  // What text() can give.
  static final int NAME = 0;
  static final int NOTICE = 1;
  static final int DESCRIPTION = 2;
  static final int LABEL = 3;
  static final int INPUT_NAME = 4;
  static final int INPUT_TYPE = 5;
  static final int OUTPUT_NAME = 6;
  static final int OUTPUT_TYPE = 7;

  static {
    System.loadLibrary("crossdeploy_jni");
  }

  private Native() {}

  static void check(int status) {
    if (status != 0) throw new ModelException(decode(lastError()), ModelException.Status.of(status));
  }

  static String decode(byte[] text) {
    return new String(text, StandardCharsets.UTF_8);
  }

  static byte[] encode(String text) {
    if (text.indexOf('\0') >= 0) throw new IllegalArgumentException("a name holds a null character");
    return (text + '\0').getBytes(StandardCharsets.UTF_8);
  }

  static native byte[] lastError();

  static native long address(ByteBuffer buffer);

  static native int open(byte[] path, long[] handle);

  static native void close(long handle);

  static native byte[] text(long handle, int what, int index);

  static native int labelCount(long handle);

  static native int count(long handle, boolean output);

  /** Returns the element's size, the size of all the data, and then the shape. */
  static native long[] sizes(long handle, boolean output, int index);

  static native byte[] axisName(long handle, int index, int axis);

  /** Returns the min, max, step and typical size, and then any listed values. */
  static native long[] axisSizes(long handle, int index, int axis);

  static native int setInputShape(long handle, int index, long[] shape);

  static native int setSeed(long handle, long seed);

  static native int find(long handle, boolean output, byte[] name, int[] index);

  static native int threads(long handle);

  static native int setThreads(long handle, int count);

  /** Sets an input from a direct buffer, or gets an output into one. */
  static native int copyBuffer(
      long handle, boolean output, int index, ByteBuffer buffer, int offset, int size);

  /** The same for an array of numbers, whose size is in bytes. */
  static native int copyArray(long handle, boolean output, int index, Object array, long size);

  static native int bind(
      long handle, boolean output, int index, ByteBuffer buffer, int offset, int size);

  /**
   * The settings are the format, width, height, colour space, rotation and mirror. Each plane is
   * the whole of its buffer, and has two strides: for rows and for pixels.
   */
  static native int setImage(
      long handle, int index, int[] settings, ByteBuffer[] planes, int[] strides, double[] mapping);

  static native int run(long handle);

  static native int reset(long handle);
}
