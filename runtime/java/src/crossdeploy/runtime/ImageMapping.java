package crossdeploy.runtime;

/**
 * Where the points of a model's input lie in the frame, as it is stored. Both count pixels from the
 * top left corner.
 */
public final class ImageMapping {
  private final double[] matrix;

  ImageMapping(double[] matrix) {
    this.matrix = matrix;
  }

  public float frameX(float x, float y) {
    return (float) (matrix[0] * x + matrix[1] * y + matrix[2]);
  }

  public float frameY(float x, float y) {
    return (float) (matrix[3] * x + matrix[4] * y + matrix[5]);
  }

  /** The nine values that {@code android.graphics.Matrix.setValues} takes. */
  public float[] getValues() {
    float[] values = new float[9];
    for (int i = 0; i < matrix.length; ++i) values[i] = (float) matrix[i];
    values[8] = 1;
    return values;
  }
}
