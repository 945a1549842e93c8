"""What the passes need to know about a target: how it wants tensors kept, and what its kernels can do."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    codes: str  # the integer type that quantised tensors are kept in
    half_arithmetic: bool
    half_conversion: bool  # whether loading a half as a float is cheap
    packs_halves: bool = False  # whether a product's weights stay halves in any case
    integer_products: bool = False  # on weights in blocks, and with zero points that vary
    winograd: bool = False
    wider_winograd: bool = False  # for dilated layers too, and from fewer channels
    joins_attention: bool = False
    branches: bool = False  # whether it can skip the side of a choice that is not taken
    open_sizes: bool = False  # whether kernels take sizes that are known only at run time
    convolves_in_place: bool = False  # whether a convolution reads its image with no padded copy
    most_loads: int = 0  # of one kernel, if there is a limit

    def float_type(self, declared: str) -> str:
        """The type to keep a float tensor in: half is worth it only where the target computes in it."""
        return "float16" if declared == "float16" and self.half_arithmetic else "float32"
