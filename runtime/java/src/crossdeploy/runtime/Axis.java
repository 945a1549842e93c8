package crossdeploy.runtime;

import java.util.Arrays;

/** The sizes that an input's axis may have: min, min + step, ... max, or else a list of values. */
public final class Axis {
  private final String name;
  private final long[] sizes;

  Axis(String name, long[] sizes) {
    this.name = name;
    this.sizes = sizes;
  }

  /** The name of the dimension, or "" if the size is fixed. */
  public String getName() {
    return name;
  }

  public long getMin() {
    return sizes[0];
  }

  public long getMax() {
    return sizes[1];
  }

  public long getStep() {
    return sizes[2];
  }

  /** The size that it starts at. */
  public long getTypical() {
    return sizes[3];
  }

  /** It is empty unless the model file lists the sizes. */
  public long[] getValues() {
    return Arrays.copyOfRange(sizes, 4, sizes.length);
  }
}
