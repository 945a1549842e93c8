package crossdeploy.runtime;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Buffers that the runtime can use. */
public final class Buffers {
  private Buffers() {}

  /** Returns a direct buffer in the CPU's byte order, aligned so that it can be bound. */
  public static ByteBuffer allocate(int size) {
    if (size < 0) throw new IllegalArgumentException("the size is negative");
    ByteBuffer buffer = ByteBuffer.allocateDirect(Math.addExact(size, Native.ALIGNMENT));
    int start = (int) (-Native.address(buffer) & (Native.ALIGNMENT - 1));
    buffer.position(start).limit(start + size);
    return buffer.slice().order(ByteOrder.nativeOrder());
  }

  static ByteBuffer requireDirect(ByteBuffer buffer) {
    if (!buffer.isDirect()) {
      throw new IllegalArgumentException("the buffer is not direct; make it with Buffers.allocate");
    }
    return buffer;
  }

  static void requireUsable(ByteBuffer buffer, TensorInfo tensor, boolean written) {
    requireDirect(buffer);
    // A new buffer is big-endian, which would give wrong numbers and no other sign.
    if (tensor.getElementSize() > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException(
          "the buffer for " + tensor.getName() + " needs order(ByteOrder.nativeOrder())");
    }
    if (written && buffer.isReadOnly()) {
      throw new IllegalArgumentException("the buffer for " + tensor.getName() + " is read-only");
    }
  }
}
