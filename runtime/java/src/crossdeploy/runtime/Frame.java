package crossdeploy.runtime;

import android.graphics.Bitmap;
import android.media.Image;
import java.nio.ByteBuffer;
import java.util.Objects;

/**
 * A picture for {@link Model#setImage}. It only refers to its pixels, which are read during that
 * call. The methods that change a setting return a new frame.
 */
public final class Frame {
  /** The {@code CD_PIXEL_} formats of crossdeploy.h, in their order. Every sample is one byte. */
  public enum Format {
    RGB,
    BGR,
    RGBA,
    BGRA,
    GRAY,
    NV12,
    NV21,
    YUV420,
    YUYV,
    UYVY
  }

  /** For the YUV formats. The default is BT601_FULL, which Android's cameras give. */
  public enum ColorSpace {
    BT601_LIMITED,
    BT601_FULL,
    BT709_LIMITED,
    BT709_FULL
  }

  /** The remaining bytes of a direct buffer. A stride is in bytes, and 0 means no padding. */
  public static final class Plane {
    final ByteBuffer buffer;
    final int rowStride;
    final int pixelStride;

    public Plane(ByteBuffer buffer, int rowStride, int pixelStride) {
      if (rowStride < 0 || pixelStride < 0) throw new IllegalArgumentException("a stride is negative");
      this.buffer = Buffers.requireDirect(buffer).slice();
      this.rowStride = rowStride;
      this.pixelStride = pixelStride;
    }
  }

  final Pixels pixels;
  private final ColorSpace colorSpace;
  private final int rotation;
  private final boolean mirror;

  private Frame(Pixels pixels, ColorSpace colorSpace, int rotation, boolean mirror) {
    this.pixels = pixels;
    this.colorSpace = colorSpace;
    this.rotation = rotation;
    this.mirror = mirror;
  }

  private Frame(Pixels pixels) {
    this(pixels, ColorSpace.BT601_FULL, 0, false);
  }

  /** A bitmap of any configuration. ARGB_8888 is the quickest. Alpha is ignored. */
  public static Frame fromBitmap(Bitmap bitmap) {
    return new Frame(Pixels.of(bitmap));
  }

  /** A camera's YUV_420_888 or RGBA_8888 image. It is read in place, so it must still be open. */
  public static Frame fromImage(Image image) {
    return new Frame(Pixels.of(image));
  }

  /** A frame in one direct buffer, with no padding. */
  public static Frame fromBuffer(Format format, int width, int height, ByteBuffer buffer) {
    return fromPlanes(format, width, height, new Plane(buffer, 0, 0));
  }

  /** Planes that are left out follow the last one, in its buffer. */
  public static Frame fromPlanes(Format format, int width, int height, Plane... planes) {
    if (planes.length < 1 || planes.length > 3) {
      throw new IllegalArgumentException("a frame has from 1 to 3 planes, not " + planes.length);
    }
    return new Frame(Pixels.of(Objects.requireNonNull(format), width, height, planes.clone()));
  }

  /** Takes the clockwise degrees that make it upright, such as CameraX's rotationDegrees. */
  public Frame withRotation(int degrees) {
    return new Frame(pixels, colorSpace, degrees, mirror);
  }

  /** Swaps left and right, after the rotation. */
  public Frame withMirror(boolean mirror) {
    return new Frame(pixels, colorSpace, rotation, mirror);
  }

  public Frame withColorSpace(ColorSpace colorSpace) {
    return new Frame(pixels, Objects.requireNonNull(colorSpace), rotation, mirror);
  }

  int[] settings() {
    int format = pixels.format.ordinal() + 1;
    return new int[] {
      format, pixels.width, pixels.height, colorSpace.ordinal(), rotation, mirror ? 1 : 0
    };
  }
}
