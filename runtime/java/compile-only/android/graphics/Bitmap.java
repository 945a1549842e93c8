package android.graphics;

import java.nio.Buffer;

/** The members that we call, so that building needs no Android SDK. This is never shipped. */
public final class Bitmap {
  public enum Config {
    ARGB_8888
  }

  public native Config getConfig();

  public native int getWidth();

  public native int getHeight();

  public native int getRowBytes();

  public native int getByteCount();

  public native Bitmap copy(Config config, boolean isMutable);

  public native void copyPixelsToBuffer(Buffer destination);

  public native void recycle();
}
