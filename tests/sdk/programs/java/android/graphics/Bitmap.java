package android.graphics;

import java.nio.Buffer;
import java.nio.ByteBuffer;

/** A stand-in with the documented behaviour of Android's. It always holds RGBA bytes. */
public final class Bitmap {
  public enum Config {
    ARGB_8888,
    HARDWARE
  }

  private final int width;
  private final int height;
  private final Config config;
  private byte[] rows;

  public Bitmap(int width, int height, Config config, byte[] rows) {
    this.width = width;
    this.height = height;
    this.config = config;
    this.rows = rows;
  }

  public Config getConfig() {
    return config;
  }

  public int getWidth() {
    return width;
  }

  public int getHeight() {
    return height;
  }

  public int getRowBytes() {
    return getByteCount() / height;
  }

  public int getByteCount() {
    return rows == null ? 0 : rows.length;
  }

  public Bitmap copy(Config config, boolean isMutable) {
    return new Bitmap(width, height, config, rows.clone());
  }

  public void copyPixelsToBuffer(Buffer destination) {
    if (rows == null) throw new IllegalStateException("recycled");
    if (config == Config.HARDWARE) throw new IllegalStateException("no access to the pixels");
    ((ByteBuffer) destination).put(rows);
  }

  public void recycle() {
    rows = null;
  }
}
