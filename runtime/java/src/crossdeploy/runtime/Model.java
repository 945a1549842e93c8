package crossdeploy.runtime;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * An open model: set its inputs, run it, and read its outputs.
 *
 * <p>Each method is synchronised on the model, so {@link #close} waits for a run, and anything
 * after it throws {@link IllegalStateException}. What the runtime refuses throws {@link
 * ModelException}. A buffer's remaining bytes are used, and its position is left as it is.
 */
public final class Model implements AutoCloseable {
  private static final boolean INPUT = false;
  private static final boolean OUTPUT = true;

  private long handle;
  private final String name;
  private List<String> labels;
  private final Pixels.Scratch scratch = new Pixels.Scratch();
  // The runtime has only their addresses, so these keep them from the garbage collector.
  private final ByteBuffer[] boundInputs;
  private final ByteBuffer[] boundOutputs;

  private Model(String path) {
    long[] opened = new long[1];
    Native.check(Native.open(Native.encode(path), opened));
    handle = opened[0];
    name = text(Native.NAME, 0);
    boundInputs = new ByteBuffer[Native.count(handle, INPUT)];
    boundOutputs = new ByteBuffer[Native.count(handle, OUTPUT)];
  }

  /** Opens one of the AAR's models, by the name that {@code model=} gave it. */
  public static Model open(String name) {
    if (name.contains("/")) {
      throw new IllegalArgumentException(name + " is not a model's name; pass a path as a File");
    }
    return new Model("libcrossdeploy_model_" + name + ".so");
  }

  /** Opens a bundle's {@code models/NAME.so}. A model is native code: open only those you trust. */
  public static Model open(File file) {
    return new Model(file.getAbsolutePath());
  }

  /** Frees the model. Closing it again does nothing. */
  @Override
  public synchronized void close() {
    if (handle != 0) Native.close(handle);
    handle = 0;
  }

  // java.lang.ref.Cleaner needs Android 13.
  @Override
  protected void finalize() {
    close();
  }

  public String getName() {
    return name;
  }

  /** Something that users should be told, such as that the weights are untrained, or "". */
  public synchronized String getNotice() {
    return text(Native.NOTICE, 0);
  }

  /** All that the model says about itself, as a JSON object. */
  public synchronized String getDescription() {
    return text(Native.DESCRIPTION, 0);
  }

  /** The names of the classes. It is empty unless the model file has {@code labels}. */
  public synchronized List<String> getLabels() {
    int count = Native.labelCount(handle());
    if (labels == null) {
      List<String> read = new ArrayList<>(count);
      for (int i = 0; i < count; ++i) read.add(text(Native.LABEL, i));
      labels = Collections.unmodifiableList(read);
    }
    return labels;
  }

  public synchronized List<TensorInfo> getInputs() {
    return tensors(INPUT);
  }

  /** Each run updates the shapes that depend on the data. */
  public synchronized List<TensorInfo> getOutputs() {
    return tensors(OUTPUT);
  }

  /** The sizes that each of an input's axes may have. */
  public synchronized List<Axis> getInputAxes(int index) {
    int rank = tensor(INPUT, index).getShape().length;
    List<Axis> axes = new ArrayList<>(rank);
    for (int axis = 0; axis < rank; ++axis) {
      String dimension = Native.decode(Native.axisName(handle, index, axis));
      axes.add(new Axis(dimension, Native.axisSizes(handle, index, axis)));
    }
    return Collections.unmodifiableList(axes);
  }

  public synchronized int inputIndex(String name) {
    return find(INPUT, name);
  }

  public synchronized int outputIndex(String name) {
    return find(OUTPUT, name);
  }

  public synchronized int getThreads() {
    return Native.threads(handle());
  }

  /** From 1 to 256, the caller's included, or 0 for the default: one for each big core. */
  public synchronized void setThreads(int count) {
    Native.check(Native.setThreads(handle(), count));
  }

  /** Restarts the model's random operators. The same seed gives the same series of runs. */
  public synchronized void setSeed(long seed) {
    Native.check(Native.setSeed(handle(), seed));
  }

  /**
   * Chooses an input's sizes, among those that the model file's {@code dims} allow. A new shape
   * leaves the input neither set nor bound.
   */
  public synchronized void setInputShape(int index, long... shape) {
    checkIndex(INPUT, index);
    if (shape == null) throw new NullPointerException("the shape is null");
    Native.check(Native.setInputShape(handle, index, shape));
  }

  /** Copies an input of any type in. An input keeps its value until it is set again. */
  public synchronized void setInput(int index, ByteBuffer data) {
    copyBuffer(INPUT, index, data);
  }

  public synchronized void setInput(int index, float[] values) {
    setArray(index, "float32", values, values.length);
  }

  public synchronized void setInput(int index, int[] values) {
    setArray(index, "int32", values, values.length);
  }

  public synchronized void setInput(int index, long[] values) {
    setArray(index, "int64", values, values.length);
  }

  /** Sets an input from a frame, as the model file's {@code image} says. */
  public synchronized ImageMapping setImage(int index, Frame frame) {
    checkIndex(INPUT, index);
    Frame.Plane[] planes = frame.pixels.planes(scratch);
    ByteBuffer[] buffers = new ByteBuffer[planes.length];
    int[] strides = new int[2 * planes.length];
    for (int i = 0; i < planes.length; ++i) {
      buffers[i] = planes[i].buffer;
      strides[2 * i] = planes[i].rowStride;
      strides[2 * i + 1] = planes[i].pixelStride;
    }
    double[] mapping = new double[6];
    Native.check(Native.setImage(handle, index, frame.settings(), buffers, strides, mapping));
    return new ImageMapping(mapping);
  }

  /**
   * Makes each run read an input from a buffer that {@link Buffers#allocate} made, with no copy,
   * until the input is set or bound again. Null ends the binding.
   */
  public synchronized void bindInput(int index, ByteBuffer buffer) {
    bind(INPUT, index, buffer);
    boundInputs[index] = buffer;
  }

  /** Makes each run leave an output in such a buffer. Null ends the binding. */
  public synchronized void bindOutput(int index, ByteBuffer buffer) {
    bind(OUTPUT, index, buffer);
    boundOutputs[index] = buffer;
  }

  /** Returns when the outputs are ready, so keep it off an app's main thread. */
  public synchronized void run() {
    Native.check(Native.run(handle()));
  }

  /** Forgets any state that is carried from one run to the next. Inputs keep their values. */
  public synchronized void reset() {
    Native.check(Native.reset(handle()));
  }

  /** Copies an output of the latest run, of any type, into a buffer that is large enough. */
  public synchronized void getOutput(int index, ByteBuffer destination) {
    copyBuffer(OUTPUT, index, destination);
  }

  public synchronized float[] getFloats(int index) {
    int length = outputLength(index, "float32");
    return getArray(index, new float[length], (long) length * Float.BYTES);
  }

  public synchronized int[] getInts(int index) {
    int length = outputLength(index, "int32");
    return getArray(index, new int[length], (long) length * Integer.BYTES);
  }

  public synchronized long[] getLongs(int index) {
    int length = outputLength(index, "int64");
    return getArray(index, new long[length], (long) length * Long.BYTES);
  }

  private long handle() {
    if (handle == 0) throw new IllegalStateException("the model " + name + " is closed");
    return handle;
  }

  private String text(int what, int index) {
    return Native.decode(Native.text(handle(), what, index));
  }

  private void checkIndex(boolean output, int index) {
    int count = Native.count(handle(), output);
    if (index < 0 || index >= count) {
      String kind = output ? "output" : "input";
      throw new IndexOutOfBoundsException(name + " has no " + kind + " " + index + "; it has " + count);
    }
  }

  private TensorInfo tensor(boolean output, int index) {
    checkIndex(output, index);
    return new TensorInfo(
        text(output ? Native.OUTPUT_NAME : Native.INPUT_NAME, index),
        text(output ? Native.OUTPUT_TYPE : Native.INPUT_TYPE, index),
        Native.sizes(handle, output, index));
  }

  private TensorInfo tensorOfType(boolean output, int index, String dtype) {
    TensorInfo tensor = tensor(output, index);
    if (!tensor.getDtype().equals(dtype)) {
      throw new IllegalArgumentException(
          tensor.getName() + " holds " + tensor.getDtype() + ", not " + dtype);
    }
    return tensor;
  }

  private List<TensorInfo> tensors(boolean output) {
    List<TensorInfo> tensors = new ArrayList<>();
    for (int i = 0; i < Native.count(handle(), output); ++i) tensors.add(tensor(output, i));
    return Collections.unmodifiableList(tensors);
  }

  private int find(boolean output, String name) {
    int[] index = new int[1];
    Native.check(Native.find(handle(), output, Native.encode(name), index));
    return index[0];
  }

  private void copyBuffer(boolean output, int index, ByteBuffer buffer) {
    Buffers.requireUsable(buffer, tensor(output, index), output);
    Native.check(
        Native.copyBuffer(handle, output, index, buffer, buffer.position(), buffer.remaining()));
  }

  private void bind(boolean output, int index, ByteBuffer buffer) {
    TensorInfo tensor = tensor(output, index);
    if (buffer == null) {
      Native.check(Native.bind(handle, output, index, null, 0, 0));
      return;
    }
    Buffers.requireUsable(buffer, tensor, output);
    Native.check(Native.bind(handle, output, index, buffer, buffer.position(), buffer.remaining()));
  }

  private void setArray(int index, String dtype, Object values, int length) {
    long size = (long) length * tensorOfType(INPUT, index, dtype).getElementSize();
    Native.check(Native.copyArray(handle, INPUT, index, values, size));
  }

  private int outputLength(int index, String dtype) {
    TensorInfo tensor = tensorOfType(OUTPUT, index, dtype);
    return tensor.getSize() / tensor.getElementSize();
  }

  private <T> T getArray(int index, T values, long size) {
    Native.check(Native.copyArray(handle, OUTPUT, index, values, size));
    return values;
  }
}
