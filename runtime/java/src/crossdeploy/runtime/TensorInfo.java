package crossdeploy.runtime;

import java.util.Arrays;

/** An input or an output. Its data is dense, in row-major order and the CPU's byte order. */
public final class TensorInfo {
  private final String name;
  private final String dtype;
  private final long[] sizes;

  TensorInfo(String name, String dtype, long[] sizes) {
    this.name = name;
    this.dtype = dtype;
    this.sizes = sizes;
  }

  /** Its name in the ONNX file. */
  public String getName() {
    return name;
  }

  /** NumPy's name for its type: "float32", "int64", "bool" and so on. */
  public String getDtype() {
    return dtype;
  }

  /** In bytes. */
  public int getElementSize() {
    return (int) sizes[0];
  }

  /** Of all its data, in bytes. It is 0 while a dimension is -1. */
  public int getSize() {
    return Math.toIntExact(sizes[1]);
  }

  /** A dimension that only a run can tell is -1 until then. */
  public long[] getShape() {
    return Arrays.copyOfRange(sizes, 2, sizes.length);
  }

  @Override
  public String toString() {
    return name + ": " + dtype + Arrays.toString(getShape());
  }
}
