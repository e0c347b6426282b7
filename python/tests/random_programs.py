"""Random functions over the tracer's whole vocabulary, as source text that also runs on real arrays."""

import random
import re
import warnings

import numpy as np
import torch
import torch.nn.functional as F

# In a statement, {a} and {b} stand for any variables, {x} and {y} for real ones, {i} and {j} for integers,
# {m} for a truth, {r} for a real row, {s} for a row of any type, {n} for a number, and {v} for a new one.
# A statement that the library refuses for the variables that were drawn is drawn again.
BOTH = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} + {n}; {n} - {a}; {n} * {a}; -{a}; +{a}; abs({a}); {a} ** 2; {a} ** 3
{a} / (abs({b}) + 1); {n} / (abs({a}) + 1); (abs({x}) + 1) ** {y}; 2 ** {x}; {i} ** ({j} & 3); {a} * gain
{a} < {b}; {a} <= {n}; {a} > {n}; {a} >= {b}; {a} == {b}; {a} != {n}; {a} == {n}; {i} == count
{m} + ({a} > {b}); {i} & {j}; {i} | 6; 5 ^ {i}; ~{i}; ~{m}; {m} & ({a} > {n}); {m} | {i}; {m} ^ ({a} < {b})
{i} << 3; {i} >> ({j} & 7); {i} - {j}; {i} * {j}; {i} - 20000000; {i} + count; {i} == 20000001; {m} * {m}
{x} * (1 - gain); {x} * state.scale; {a} += {b}; {a} -= {n}; {a} *= {b}; {x} /= 4; {i} &= {j}
{m} |= {a} > {b}; {v} = {a}; {i} <<= 1; {x} **= 2; {i} // 3; {i} % -4; {i} // (({j} & 3) + 1); {x} % 0.75
"""
TORCH = """
{x}.exp(); {x}.expm1(); {x}.exp2(); ({a} * {a} + 1).log(); {x}.abs().log1p(); ({x}.abs() + 1).log2()
({i} & 7).sin(); ({x}.abs() + 1).log10(); ({x}.abs() + 1).sqrt(); ({x}.abs() + 1).rsqrt()
({x}.abs() + 1).reciprocal(); {a}.square(); {a}.sigmoid(); F.logsigmoid({x}); {x}.sigmoid().logit()
F.softplus({x}); F.softplus({x}, 2, 1); torch.logaddexp({x}, {y}); torch.xlogy({x}, {y}.abs() + 1); {x}.cos()
({x}.tanh()).tan(); {x}.atan(); torch.atan2({x}, {y}); {x}.sinh(); {x}.cosh(); {x}.erf(); {x}.erfc()
torch.special.ndtr({x}); torch.special.log_ndtr({x}); ({x}.abs() + 1).lgamma(); ({x}.abs() + 1).digamma()
F.binary_cross_entropy_with_logits({x}, {y}.sigmoid(), reduction="none"); 1 - {x}.sigmoid()
{x}.sigmoid().log(); (1 + {x}.exp()).log(); {x}.sigmoid() ** 0.5; 1 / (1 + {x}.exp()); {x}.exp() - 1
torch.where({m}, {a}, {b}); torch.where({m}, {n}, {a}); torch.where({m}, 5, 0); {a}.where({m}, {b})
{a}.masked_fill({m}, 2.7); torch.maximum({a}, {b}); torch.min({a}, {b}); {a}.clamp(-1, {n})
{a}.clamp(min={b}); {a}.clamp_max(0.5); {a}.sign(); F.relu({a}); {a}.isnan(); {a}.isfinite(); {x}.isinf()
torch.logical_and({a}, {b}); {a}.logical_or({b}); {a}.logical_not(); torch.logical_xor({a}, {b})
torch.bitwise_xor({i}, {j}); {x}.detach(); {x}.data; {a}.clone(); {a}.contiguous(); {a}.float(); {a}.double()
{a}.long(); {a}.int(); {i}.short(); {i}.char(); {i}.byte(); {a}.bool(); {a}.to(int); {a}.to(bool)
{a}.type_as({b}); {a}.to({b}.dtype); {x}.detach().half().float(); {x}.detach().to(torch.bfloat16).float()
{x}.half() > 0.1; ({x} * 3).long(); torch.ones_like({a}); torch.zeros_like({a}, dtype=torch.int32)
torch.full_like({a}, 2.7); torch.tensor({n}) - {a}; {a}.add_({b}); {x}.mul_({n}); {a}.clamp_(0, 1)
F.relu({a}, inplace=True); {a}.masked_fill_({m}, 1); {x}.neg_(); with torch.no_grad(): {v} = {x} * {y}
with torch.no_grad(): {x} += 1; with torch.no_grad(): {v} = {x}.float()
with torch.no_grad(), torch.enable_grad(): {v} = {x} * {y}
with torch.set_grad_enabled(False): {v} = {x}.tanh()
{a}.floor(); torch.ceil({x}); {x}.trunc_(); {a}.round(); {x}.frac(); torch.fmod({a}, 3)
torch.div({a}, -2, rounding_mode="trunc"); {x}.div(0.75, rounding_mode="floor"); {x}.round(decimals=1)
"""
NUMPY = """
np.exp({x}); np.expm1({x}); np.log({x} * {x} + 1); np.log1p(np.fabs({x})); np.sqrt(abs({x}) + 1)
np.square({a}); np.log2(abs({x}) + 1); np.logaddexp({x}, {y}); np.sin({x}); np.tanh({x}); np.arctan2({x}, {y})
np.power({a}, 2); np.where({m}, {a}, {b}); np.where({a}, {n}, {b}); np.maximum({a}, {b}); np.minimum({a}, {n})
np.clip({a}, -1, 2); np.sign({a}); np.isnan({a}); np.isfinite({x}); np.logical_and({a}, {b})
np.logical_not({a}); np.equal({a}, {b}); np.invert({i}); np.right_shift({i}, 1); np.negative({a})
np.add({a}, {b}); np.true_divide({a}, 4); {a}.copy(); {a}.astype(np.float32); {a}.astype(float)
{a}.astype(int); {i}.astype(np.int8); {i}.astype("uint8"); {a}.astype(bool); {a}.astype({b}.dtype)
{x}.astype(np.float16).astype(np.float32); np.ones_like({a}); np.full_like({a}, 2.7); np.float64(0.3) * {a}
{a} + np.int8(3); {a}.clip(0, 1); np.floor({x}); np.ceil({x}); np.rint({x}); {x}.round(); np.fmod({a}, 3)
"""
TORCH_ROWS = """
{s}.sum(-1, keepdim=True); {r}.mean(-1, keepdim=True); {s}.amax(-1, keepdim=True)
{s}.amin(dim=-1, keepdim=True); {r}.max(-1, keepdim=True).values; torch.min({r}, dim=-1, keepdim=True)[0]
{r}.logsumexp(-1, keepdim=True); {r}.softmax(-1); F.log_softmax({r}, dim=-1); {r}.softmax(-1).log()
{r}.softmax(-1) * {r}; {r}.norm(dim=-1, keepdim=True); {r}.var(-1, keepdim=True)
torch.std({r}, -1, correction=0, keepdim=True); {r}.exp().sum(-1, keepdim=True).log(); {s}.gather(-1, label)
{s}[..., -1][..., None]; {s}[..., 2].unsqueeze(-1); {a} / {r}.size(-1); {a} * ({r}.shape[-1] - 1)
{r}.clamp(max=0.5).amax(-1, keepdim=True); ({s} > 0).sum(-1, keepdim=True) - 1
{s}.argmax(-1, keepdim=True); {s}.min(-1, keepdim=True).indices; {r}.gather(-1, {r}.argmin(-1, keepdim=True))
"""
NUMPY_ROWS = """
{s}.sum(-1, keepdims=True); np.mean({s}, axis=-1, keepdims=True); np.max({s}, -1, keepdims=True)
{s}.min(-1, keepdims=True); np.var({s}, -1, keepdims=True); {r}.std(axis=-1, keepdims=True)
np.std({r}, -1, ddof=1, keepdims=True); np.linalg.norm({r}, axis=-1, keepdims=True); {s}[..., -2][..., None]
np.argmax({s}, axis=-1, keepdims=True); {s}.argmin(-1, keepdims=True)
"""
NUMBERS = (0, 1, 2, -1, 3, 0.5, 0.1, -1.5, 2.0, True)
OPERANDS = ("x", "y", "big", "small", "flag")


class State:
    scale = 0.75


def make_operands(seed, shape, is_wide):
    """Halves, so that elements tie; a few reals that are not; and integers that floats would round."""
    draw = np.random.default_rng(seed)
    y = np.where(
        draw.random(shape) < 0.3, draw.choice([0.1, 2.7, -0.3], shape), draw.integers(-4, 5, shape) / 2
    )
    big = draw.integers(-3, 4, shape) + draw.choice([0, 0, 20_000_000], shape)
    arrays = (
        (draw.integers(-4, 5, shape) / 2).astype(np.float32),
        y.astype(np.float64 if is_wide else np.float32),
        big,
        draw.integers(0, 5, shape).astype(draw.choice(["uint8", "int8", "int32"])),
        draw.random(shape) < 0.5,
    )
    return dict(zip(OPERANDS, arrays, strict=True))


def _statements(*tables):
    return [
        each.strip() for table in tables for line in table.splitlines() for each in line.split(";") if each
    ]


def _category(array):
    name = str(array.dtype)
    return "m" if "bool" in name else "i" if "int" in name else "x"


class Program:
    """`function` takes the operands, a `label` if it has rows, and the keywords `gain` and `count`."""

    def __init__(self, seed, operands, of_rows, allows_double, length=9):
        self.is_numpy = isinstance(operands["x"], np.ndarray)
        self._draw = random.Random(seed)
        self._operands, self._allows_double = operands, allows_double
        copy = "copy" if self.is_numpy else "clone"
        self.lines = [f"{name} = {name}.{copy}()" for name in OPERANDS]
        plain = _statements(BOTH, NUMPY if self.is_numpy else TORCH)
        along = _statements(NUMPY_ROWS if self.is_numpy else TORCH_ROWS)
        self.variables = self._run(self.lines)
        while len(self.lines) < len(OPERANDS) + length:
            reduces = of_rows and len(self.lines) % 4 == 2
            self._try(self._draw.choice(along if reduces else plain))
        used = [name for name in self.variables if name not in OPERANDS][-4:] + self._draw.sample(
            OPERANDS[:2], 1
        )
        terms = [f"{i + 1} * ({name} / (1.0 + abs({name} * 0.125)))" for i, name in enumerate(used)]
        self.lines.append(f"result = ({' + '.join(terms)})" + (".sum(-1)" if of_rows else ""))
        self.function = self.compiled()

    def compiled(self, blur=None):
        """`blur` is applied to each new real, to find out which results rounding errors could change."""
        lines = self.lines
        if blur is not None:
            lines = [
                f"{line[:5]} blur({line[5:]})"
                if line[3:6] == " = " and line[0] == "v" and _is_inexact(line)
                else line
                for line in lines
            ]
        scope = {"torch": torch, "F": F, "np": np, "state": State, "blur": blur}
        body = "".join(f"    {line}\n" for line in lines)
        exec(
            f"def f({', '.join(self._operands)}, *, gain=0.3, count=20000001):\n{body}    return result",
            scope,
        )
        return scope["f"]

    def _run(self, lines):
        scope = {"torch": torch, "F": F, "np": np, "state": State, "gain": 0.3, "count": 20000001}
        found = dict(self._operands)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec("\n".join(lines), scope, found)
        return {name: value for name, value in found.items() if name != "label"}

    def _try(self, statement):
        names = list(self.variables)
        names += names[-3:] * 2  # So that formulas grow deep.
        width = self._operands["x"].shape[-1]
        fields = {"v": f"v{len(self.lines):02}", "n": self._draw.choice(NUMBERS)}
        for letters, holds in {
            "ab": lambda _: True,
            "xy": lambda array: _category(array) == "x",
            "ij": lambda array: _category(array) == "i",
            "m": lambda array: _category(array) == "m",
            "r": lambda array: _category(array) == "x" and array.shape[-1] == width,
            "s": lambda array: array.shape[-1] == width,
        }.items():
            fields |= {
                each: self._draw.choice([n for n in names if holds(self.variables[n])]) for each in letters
            }
        line = statement.format(**fields)
        if not re.search(r" ([-+*/&|]|<<|\*\*)?= ", statement):
            line = f"{fields['v']} = {line}"
        try:
            variables = self._run([*self.lines, line])
        except (RuntimeError, TypeError, ValueError, OverflowError, Warning):
            return
        if all(self._is_tame(value) for value in variables.values()):
            self.lines.append(line)
            self.variables = variables

    def _is_tame(self, array):
        kind = str(array.dtype)
        if "float16" in kind or "uint64" in kind or ("float64" in kind and not self._allows_double):
            return False
        largest = float(abs((array.detach() if torch.is_tensor(array) else array) * 1.0).max())
        return largest < (1e15 if "int" in kind else 1e9)


def _is_inexact(line):
    """Whether it may round. Such a statement never gives a view of another variable."""
    functions = "exp|log|sqrt|reci|squa|sigm|soft|sin|cos|tan|erf|ndtr|gamma|binary|sum|mean|norm|var|std"
    return re.search(rf"\S [-+*/]|{functions}", line) is not None
