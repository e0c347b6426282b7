"""Compiles calls.cpp for each compiler and vector unit, and checks which calls were vectorised.

A call is vectorised if the code that it reaches calls none of the C library's math functions, and has
full-width fused multiply-adds, as must each of a row's loops that has scalar ones. The `vector_` calls must
be. The `scalar_` ones must not, which shows that the check can fail.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = ["-std=c++17", "-O2", f"-I{HERE.parents[2]}/include", "-S", "-o-"]

AVX2 = r"\tvfn?m(?:add|sub)\d+p[sd]\t.*%ymm"
AVX512 = r"\tvfn?m(?:add|sub)\d+p[sd]\t.*%zmm"
NEON = r"\tfml[as]\tv\d+\.(?:4s|2d)"
BUILDS = [
    ("g++", AVX2),
    ("g++ -march=skylake-avx512", AVX512),
    ("aarch64-linux-gnu-g++ -Wno-psabi -fno-section-anchors", NEON),
    ("clang++-22", AVX2),
    ("clang++-22 -march=skylake-avx512", AVX512),
    ("clang++-22 --target=aarch64-linux-gnu", NEON),
]
LIBRARY_MATH = re.compile(
    r"(?:exp2?|expm1|log(?:2|10|1p)?|pow|[lt]gamma|erfc?|a?(?:sin|cos|tan)h?|sincos|fma|ldexp|frexp)f?(?:_r)?"
)
SCALAR_FMA = r"\t(?:vfn?m(?:add|sub)\d+s[sd]|fn?m(?:add|sub))\t"
ROW_LOOPS = re.compile(
    r"_ZN8lossfold6detail\d+(?:run_vectorized|run_with_avx2).*(?:host_row|for_each_element|tile_sweep).*"
)

# Fewer than in an exponential's polynomial, and more than in the loops that add up a functor's results.
LEAST_PACKED_FMAS = 5


def definitions_in(assembly: str) -> dict[str, str]:
    """The text of each function, and of each constant, since a call may reach its loops through a table."""
    parts = re.split(r"^(\w[\w.$]*(?<!\.cold)|\.LC\d+|\.L_[\w.$]+):", assembly, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def symbols_reached(entry: str, definitions: dict[str, str]) -> set[str]:
    reached, pending = set(), {entry}
    while pending:
        symbol = pending.pop()
        reached.add(symbol)
        operands = " ".join(re.findall(r"^\t(?:\w+|\.quad|\.xword)\t(.*)", definitions.get(symbol, ""), re.M))
        pending |= set(re.findall(r"[A-Za-z_.][\w.$]*", operands)) - reached
    return reached


def check_call(call: str, definitions: dict[str, str], packed_fma: str) -> bool:
    symbols = symbols_reached(call, definitions)
    code = "".join(definitions.get(symbol, "") for symbol in symbols)
    packed = len(re.findall(packed_fma, code))
    library = sorted(filter(LIBRARY_MATH.fullmatch, symbols))
    has_scalar_loop = any(
        len(re.findall(SCALAR_FMA, loops)) >= LEAST_PACKED_FMAS > len(re.findall(packed_fma, loops))
        for loops in (definitions[symbol] for symbol in symbols if ROW_LOOPS.fullmatch(symbol))
    )
    vectorised = not library and not has_scalar_loop and packed >= LEAST_PACKED_FMAS
    passed = call in definitions and vectorised == call.startswith("vector_")
    print(f"  {'ok' if passed else 'FAILED':6} {call}: {packed} packed FMAs", *library)
    return passed


def main() -> int:
    source = HERE / "calls.cpp"
    calls = re.findall(r" ((?:vector|scalar)_\w+)\(", source.read_text())
    results = []
    for compiler, packed_fma in BUILDS:
        print(compiler, flush=True)
        command = [*compiler.split(), *FLAGS, str(source)]
        definitions = definitions_in(subprocess.check_output(command, text=True))
        results += [check_call(call, definitions, packed_fma) for call in calls]
    print(f"vectorization: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
