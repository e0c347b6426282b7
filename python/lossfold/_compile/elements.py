"""Element types, by their names in PyTorch and NumPy, and the rules of type promotion."""

import string
from enum import IntEnum

BOOL, INT64, FLOAT32, FLOAT64 = "bool", "int64", "float32", "float64"

# Each element type that a kernel reads, with its C++ type.
INTEGERS = {
    f"{sign}int{bits}": f"detail::stl::{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
REALS = {"float16": "float16", "bfloat16": "bfloat16", FLOAT32: "float", FLOAT64: "double"}
CPP_TYPES = {**INTEGERS, **REALS, BOOL: "bool"}


class Category(IntEnum):
    TRUTH = 0
    INTEGER = 1
    REAL = 2


BITS = {element: int(element.lstrip(string.ascii_letters) or 1) for element in CPP_TYPES}


def category(element: str) -> Category:
    return Category.TRUTH if element == BOOL else Category.INTEGER if "int" in element else Category.REAL


def is_real(element: str) -> bool:
    return category(element) == Category.REAL


def is_integer(element: str) -> bool:
    return category(element) == Category.INTEGER


def is_unsigned(element: str) -> bool:
    return element.startswith("u")


def of_number(number: float) -> str:
    """The type that holds a Python number."""
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else FLOAT64


def converted(number: float, element: str) -> float:
    """A Python number converted to the element type. Integers wrap around, and reals are not rounded."""
    if not is_integer(element):
        return float(number) if is_real(element) else bool(number)
    span = 1 << BITS[element]
    lowest = 0 if is_unsigned(element) else -span // 2
    return (int(number) - lowest) % span + lowest


def promoted(a: str, b: str) -> str:
    """PyTorch's rule for two arrays: the higher category, and within one a type that holds both."""
    if a == b or category(a) != category(b):
        return max(a, b, key=category)
    if is_real(a):
        return FLOAT32 if BITS[a] == BITS[b] else max(a, b, key=BITS.__getitem__)
    if is_unsigned(a) == is_unsigned(b):
        return max(a, b, key=BITS.__getitem__)
    bits = max(BITS[each] * (2 if is_unsigned(each) else 1) for each in (a, b))
    return f"int{bits}" if bits <= 64 else FLOAT64


def numpy_real(element: str) -> str:
    """The floating-point type to which NumPy's functions convert an array of this type."""
    return element if is_real(element) else f"float{min(max(2 * BITS[element], 16), 64)}"


def numpy_promoted(a: str, b: str) -> str:
    """NumPy's rule, which widens a floating-point type until it holds the other array's integers."""
    return promoted(numpy_real(a), numpy_real(b)) if is_real(a) or is_real(b) else promoted(a, b)
