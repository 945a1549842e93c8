package crossdeploy.runtime;

/** A failure that the runtime reported, with its message. */
public final class ModelException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The {@code CD_ERROR_} codes of crossdeploy.h, in their order. */
  public enum Status {
    ARGUMENT,
    LOAD,
    UNSUPPORTED,
    STATE,
    MEMORY,
    RUN;

    static Status of(int code) {
      return code >= 1 && code <= values().length ? values()[code - 1] : RUN;
    }
  }

  private final Status status;

  ModelException(String message, Status status) {
    super(message);
    this.status = status;
  }

  public Status getStatus() {
    return status;
  }
}
