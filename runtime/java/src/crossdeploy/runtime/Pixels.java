package crossdeploy.runtime;

import android.graphics.Bitmap;
import android.media.Image;
import crossdeploy.runtime.Frame.Format;
import crossdeploy.runtime.Frame.Plane;
import java.nio.ByteBuffer;

/**
 * Where a frame's pixels come from. They are asked for only when they are used, so that a closed
 * image or a recycled bitmap throws instead of being read.
 */
abstract class Pixels {
  private static final int RGBA_8888 = 1; // in android.graphics.PixelFormat
  private static final int YUV_420_888 = 35; // in android.graphics.ImageFormat

  /** Memory that a model keeps from frame to frame, for pixels that must be copied. */
  static final class Scratch {
    private ByteBuffer buffer;

    ByteBuffer take(int size) {
      if (buffer == null || buffer.capacity() < size) buffer = ByteBuffer.allocateDirect(size);
      buffer.clear();
      return buffer;
    }
  }

  final Format format;
  final int width;
  final int height;

  private Pixels(Format format, int width, int height) {
    this.format = format;
    this.width = width;
    this.height = height;
  }

  abstract Plane[] planes(Scratch scratch);

  static Pixels of(Format format, int width, int height, Plane[] planes) {
    return new Pixels(format, width, height) {
      @Override
      Plane[] planes(Scratch scratch) {
        return planes;
      }
    };
  }

  static Pixels of(Bitmap bitmap) {
    return new Pixels(Format.RGBA, bitmap.getWidth(), bitmap.getHeight()) {
      @Override
      Plane[] planes(Scratch scratch) {
        boolean usable = bitmap.getConfig() == Bitmap.Config.ARGB_8888;
        Bitmap source = usable ? bitmap : bitmap.copy(Bitmap.Config.ARGB_8888, false);
        if (source == null) throw new IllegalArgumentException("the bitmap cannot become ARGB_8888");
        try {
          ByteBuffer buffer = scratch.take(source.getByteCount());
          source.copyPixelsToBuffer(buffer);
          buffer.flip();
          return new Plane[] {new Plane(buffer, source.getRowBytes(), 0)};
        } finally {
          if (!usable) source.recycle();
        }
      }
    };
  }

  static Pixels of(Image image) {
    int format = image.getFormat();
    if (format != YUV_420_888 && format != RGBA_8888) {
      throw new IllegalArgumentException(
          "the image's format is " + format + "; ask the camera for YUV_420_888 or RGBA_8888");
    }
    Format ours = format == YUV_420_888 ? Format.YUV420 : Format.RGBA;
    return new Pixels(ours, image.getWidth(), image.getHeight()) {
      @Override
      Plane[] planes(Scratch scratch) {
        Image.Plane[] given = image.getPlanes();
        Plane[] planes = new Plane[given.length];
        for (int i = 0; i < given.length; ++i) {
          // Other code may have read the image already, and so moved its buffer's position.
          ByteBuffer whole = given[i].getBuffer().duplicate();
          whole.rewind();
          planes[i] = new Plane(whole, given[i].getRowStride(), given[i].getPixelStride());
        }
        return planes;
      }
    };
  }
}
