"""KernelSpec generators. They write vector loops directly, so that TVM has nothing left to schedule."""
