"""For each operator, a function that draws operands and attributes that fit each other."""

from compiler.differential.recipes import (
    attention,
    control,
    elementwise,
    indexing,
    products,
    quantised,
    reductions,
    windows,
)

_MODULES = (attention, control, elementwise, indexing, products, quantised, reductions, windows)
RECIPES = {
    operator: recipe
    for module in _MODULES
    for operators, recipe in module.RECIPES.items()
    for operator in operators.replace("ms.", "com.microsoft.").split()
}
