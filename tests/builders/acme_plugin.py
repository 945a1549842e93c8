"""What another package would provide: a back end, a toolchain kind and a transport, in one module."""

import math

OPERATORS = ("Relu",)
_SOURCE = """
#include <stddef.h>
const char* cd_backend_open(void** state) {{ (void)state; return {refusal}; }}
void cd_backend_close(void* state) {{ (void)state; }}
const char* cd_backend_run(void* state, const void* const* inputs, void* const* outputs) {{
  const float* x = inputs[0];
  for (int i = 0; i < {count}; ++i) ((float*)outputs[0])[i] = x[i] > 0 ? x[i] : 0;
  return state;
}}
"""


def generate(model, out, board):
    import onnx

    shape = onnx.load(model).graph.input[0].type.tensor_type.shape
    mood = board["backends"]["acme"].get("mood")
    if mood == "unwilling":
        raise ValueError("the accelerator is unwilling")
    refusal = '"the accelerator is asleep"' if mood == "asleep" else "NULL"
    (out / "relu.c").write_text(
        _SOURCE.format(count=math.prod(d.dim_value for d in shape.dim), refusal=refusal)
    )


def describe(root, board, sysroot):
    zig, target = root / "zig", ["-target", f"{board['arch']}-linux-gnu.{board['libc']['version']}"]
    return {
        "cc": [zig, "cc", *target],
        "cxx": [zig, "c++", *target],
        "ar": [zig, "ar"],
        "version": "1.3",
        "link_flags": ["-O2"],
        "env": {"ZIG_GLOBAL_CACHE_DIR": root.parent.parent, "ZIG_LOCAL_CACHE_DIR": ".scratch/zig"},
    }


def shell_command(address, script):
    return ["env", "-C", address, "sh", "-c", script]
