import android.graphics.Bitmap;
import android.media.Image;
import crossdeploy.runtime.Axis;
import crossdeploy.runtime.Buffers;
import crossdeploy.runtime.Frame;
import crossdeploy.runtime.ImageMapping;
import crossdeploy.runtime.Model;
import crossdeploy.runtime.ModelException;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;

/** Takes the name of one case, and the folder of the bundle's models. */
public final class ApiTest {
  private static File models;

  public static void main(String[] words) throws Exception {
    models = new File(words[1]);
    ApiTest.class.getDeclaredMethod(words[0]).invoke(null);
    System.out.println("passed");
  }

  static void tensors() {
    try (Model model = Model.open("sum")) {
      expect(model.getName().equals("sum") && model.getDescription().startsWith("{"));
      expect(model.getNotice().isEmpty() && model.getLabels().isEmpty());
      expect(model.getInputs().toString().equals("[a:0: float32[2, 3, 4], b=1: float32[4]]"));
      model.setThreads(2);
      expect(model.getThreads() == 2);
      model.setInput(0, new float[24]);
      ByteBuffer b = Buffers.allocate(24);
      b.putFloat(-1).putFloat(-1).putFloat(1).putFloat(2).putFloat(3).putFloat(4).position(8);
      model.setInput(model.inputIndex("b=1"), b.asReadOnlyBuffer().order(ByteOrder.nativeOrder()));
      model.run();
      model.reset();
      expect(model.getFloats(model.outputIndex("the\"total"))[22] == 3);
      ByteBuffer total = Buffers.allocate(200);
      total.position(4);
      model.getOutput(0, total);
      expect(total.position() == 4 && total.getFloat(0) == 0 && total.getFloat(4) == 1);
    }
    try (Model model = Model.open(new File(models, "pick.so"))) {
      expect(model.getOutputs().get(0).getShape()[1] == -1);
      model.setInput(0, new float[] {0, 5, 0, 7, 0, 0});
      model.run();
      expect(Arrays.equals(model.getLongs(0), new long[] {1, 3}));
      model.setInput(0, new float[6]);
      model.run();
      expect(model.getLongs(0).length == 0);
    }
  }

  static void shapes() {
    try (Model model = Model.open(new File(models, "sized.so"))) {
      expect(Arrays.equals(model.getInputAxes(0).get(0).getValues(), new long[] {1, 2, 5}));
      Axis g = model.getInputAxes(4).get(1);
      expect(g.getName().equals("g") && g.getMin() == 4 && g.getMax() == 16);
      expect(g.getStep() == 4 && g.getTypical() == 8);
    }
    try (Model model = Model.open(new File(models, "noise.so"))) {
      fails(ModelException.class, "not 101", () -> model.setInputShape(0, 101));
      model.setInputShape(0, 5);
      model.setInput(0, new float[5]);
      model.setSeed(-1);
      model.run();
      float[] first = model.getFloats(0);
      model.run();
      expect(first.length == 5 && !Arrays.equals(first, model.getFloats(0)));
      model.setSeed(-1);
      model.run();
      expect(Arrays.equals(first, model.getFloats(0)));
    }
  }

  static void state() {
    try (Model model = Model.open(new File(models, "stream.so"))) {
      model.setInput(model.inputIndex("i"), new long[] {1, 2});
      model.setInput(model.inputIndex("x"), new float[16]);
      for (int round = 0; round < 2; ++round) {
        for (int step = 1; step <= 3; ++step) {
          model.run();
          float[] sums = model.getFloats(model.outputIndex("new_sum"));
          expect(Arrays.equals(sums, new float[] {step, 4 * step}));
        }
        model.reset();
      }
    }
  }

  static void binding() {
    try (Model first = Model.open("sum");
        Model second = Model.open("sum")) {
      ByteBuffer between = Buffers.allocate(96);
      first.bindOutput(0, between);
      second.bindInput(0, between);
      first.setInput(0, new float[24]);
      first.setInput(1, new float[] {1, 2, 3, 4});
      second.bindInput(1, Buffers.allocate(16).putFloat(12, 10));
      // Only the model refers to that last buffer now. Were it freed, these would take its place.
      System.gc();
      for (int i = 0; i < 1000; ++i) Buffers.allocate(16).putFloat(12, -1);
      first.run();
      second.run();
      expect(between.getFloat(92) == 4 && second.getFloats(0)[23] == 14);
      ByteBuffer odd = Buffers.allocate(20);
      odd.position(4);
      fails(ModelException.class, "64", () -> second.bindInput(1, odd));
      second.bindInput(1, null);
      fails(ModelException.class, "b=1 is not set", second::run);
    }
  }

  static void frames() {
    try (Model model = Model.open("pixels")) {
      expect(model.getLabels().equals(Arrays.asList("red", "gr\u00fcn", "blue \ud83d\udc1f")));
      byte[] rows = new byte[8 * 64]; // 12 by 8 pixels, in rows of 64 bytes
      for (int i = 0; i < rows.length; i += 4) rows[i + (i % 64 < 48 ? 1 : 0)] = (byte) 200;
      for (Bitmap.Config config : Bitmap.Config.values()) {
        Bitmap bitmap = new Bitmap(12, 8, config, rows);
        expectColour(model, Frame.fromBitmap(bitmap), 0, 200, 0);
        expect(bitmap.getByteCount() != 0);
      }
      Bitmap bitmap = new Bitmap(12, 8, Bitmap.Config.ARGB_8888, rows);
      Frame turned = Frame.fromBitmap(bitmap).withRotation(90);
      ImageMapping mapping = model.setImage(0, turned);
      expect(mapping.frameX(0, 0) == 0 && mapping.frameY(0, 0) == 8 && mapping.frameX(6, 4) == 12);
      expect(mapping.getValues()[5] == 8 && mapping.getValues()[8] == 1);
      expect(model.setImage(0, turned.withMirror(true)).frameY(0, 0) == 0);
      fails(ModelException.class, "rotation", () -> model.setImage(0, turned.withRotation(45)));
      bitmap.recycle();
      fails(IllegalStateException.class, "recycled", () -> model.setImage(0, turned));

      CameraImage image = new CameraImage();
      Frame camera = Frame.fromImage(image);
      expectColour(model, camera, 151, 110, 88);
      expectColour(model, camera.withColorSpace(Frame.ColorSpace.BT601_LIMITED), 156, 110, 85);
      image.closed = true;
      fails(IllegalStateException.class, "closed", () -> model.setImage(0, camera));

      ByteBuffer pixel = ByteBuffer.allocateDirect(4).put(new byte[] {9, 1, 2, 3});
      pixel.position(1);
      expectColour(model, Frame.fromBuffer(Frame.Format.BGR, 1, 1, pixel), 3, 2, 1);
      Frame tooLarge = Frame.fromBuffer(Frame.Format.BGR, 2, 2, pixel);
      fails(ModelException.class, "bytes", () -> model.setImage(0, tooLarge));
    }
  }

  static void mistakes() {
    ModelException missing = fails(ModelException.class, "n\u00f6ne", () -> Model.open("n\u00f6ne"));
    expect(missing.getStatus() == ModelException.Status.LOAD);
    fails(IllegalArgumentException.class, "as a File", () -> Model.open("models/sum.so"));
    try (Model model = Model.open("sum")) {
      expect(fails(ModelException.class, "not set", model::run).getStatus().name().equals("STATE"));
      fails(ModelException.class, "successful", () -> model.getFloats(0));
      fails(ModelException.class, "b=1", () -> model.inputIndex("c"));
      fails(ModelException.class, "from 0 to 256", () -> model.setThreads(-1));
      fails(ModelException.class, "has 16 bytes", () -> model.setInput(1, new float[3]));
      fails(ModelException.class, "has 16 bytes", () -> model.setInput(1, Buffers.allocate(0)));
      fails(IndexOutOfBoundsException.class, "no input -1", () -> model.setInput(-1, new float[4]));
      fails(IndexOutOfBoundsException.class, "no output 2", () -> model.bindOutput(2, null));
      Class<IllegalArgumentException> wrong = IllegalArgumentException.class;
      fails(wrong, "holds float32, not int32", () -> model.setInput(1, new int[4]));
      fails(wrong, "not direct", () -> model.setInput(1, ByteBuffer.allocate(16)));
      fails(wrong, "nativeOrder", () -> model.setInput(1, ByteBuffer.allocateDirect(16)));
      ByteBuffer fixed = Buffers.allocate(96).asReadOnlyBuffer().order(ByteOrder.nativeOrder());
      fails(wrong, "read-only", () -> model.getOutput(0, fixed));
      fails(wrong, "null character", () -> model.inputIndex("b=1\0"));
      fails(NullPointerException.class, "", () -> model.setInput(0, (ByteBuffer) null));
      fails(NullPointerException.class, "", () -> model.setInput(0, (float[]) null));
      fails(NullPointerException.class, "", () -> model.setImage(0, null));
    }
  }

  /** Calls every public method, so that one added later cannot forget the check. */
  static void afterClose() throws Exception {
    Model model = Model.open("sum");
    model.close();
    model.close();
    int refused = 0;
    for (java.lang.reflect.Method method : Model.class.getDeclaredMethods()) {
      boolean isPublic = java.lang.reflect.Modifier.isPublic(method.getModifiers());
      if (!isPublic || method.getName().matches("open|close|getName")) continue;
      Object[] arguments = Arrays.stream(method.getParameterTypes()).map(ApiTest::any).toArray();
      try {
        method.invoke(model, arguments);
        throw new AssertionError(method + " did not throw");
      } catch (java.lang.reflect.InvocationTargetException thrown) {
        expect(thrown.getCause().toString().endsWith("StateException: the model sum is closed"));
        ++refused;
      }
    }
    expect(refused >= 20);
  }

  static void closeWhileAnotherThreadRuns() throws Exception {
    for (int i = 0; i < 20; ++i) {
      Model model = Model.open("sum");
      model.setInput(0, new float[24]);
      model.setInput(1, new float[4]);
      CountDownLatch running = new CountDownLatch(1);
      Runnable forEver =
          () -> {
            for (; ; running.countDown()) model.run();
          };
      FutureTask<?> task = new FutureTask<>(() -> fails(IllegalStateException.class, "closed", forEver));
      new Thread(task).start();
      running.await();
      model.close();
      task.get();
    }
  }

  /** 6 by 4 pixels as phones give them: padded rows, and V and U interleaved in one buffer. */
  private static final class CameraImage extends Image {
    boolean closed;

    public int getFormat() {
      return 35;
    }

    public int getWidth() {
      return 6;
    }

    public int getHeight() {
      return 4;
    }

    public Plane[] getPlanes() {
      if (closed) throw new IllegalStateException("Image is already closed");
      ByteBuffer y = ByteBuffer.allocateDirect(3 * 16 + 6);
      while (y.hasRemaining()) y.put((byte) (y.position() % 16 < 6 ? 120 : 0));
      ByteBuffer vu = ByteBuffer.allocateDirect(16 + 6);
      while (vu.hasRemaining()) vu.put((byte) 150).put((byte) 110);
      return new Plane[] {plane(y, 1), plane(vu.slice(1, 21), 2), plane(vu.slice(0, 21), 2)};
    }

    private static Plane plane(ByteBuffer buffer, int pixelStride) {
      return new Plane() {
        public ByteBuffer getBuffer() {
          return buffer;
        }

        public int getRowStride() {
          return 16;
        }

        public int getPixelStride() {
          return pixelStride;
        }
      };
    }
  }

  private static Object any(Class<?> type) {
    if (type == int.class) return 0;
    if (type == long.class) return 0L;
    if (type == String.class) return "b=1";
    if (type == ByteBuffer.class) return Buffers.allocate(96);
    if (type == Frame.class) return Frame.fromBuffer(Frame.Format.GRAY, 1, 1, Buffers.allocate(1));
    return java.lang.reflect.Array.newInstance(type.getComponentType(), 24);
  }

  private static void expectColour(Model model, Frame frame, float... colour) {
    model.setImage(0, frame);
    model.run();
    float[] means = model.getFloats(0);
    for (int i = 0; i < 3; ++i) {
      if (Math.abs(means[i] - colour[i]) > 2) throw new AssertionError(Arrays.toString(means));
    }
  }

  private static void expect(boolean condition) {
    if (!condition) throw new AssertionError();
  }

  private static <T extends RuntimeException> T fails(Class<T> kind, String words, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException thrown) {
      if (kind.isInstance(thrown) && thrown.toString().contains(words)) return kind.cast(thrown);
      throw thrown;
    }
    throw new AssertionError("no " + kind + " with: " + words);
  }
}
