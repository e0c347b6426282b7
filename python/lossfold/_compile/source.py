"""The C++ text that names a call's kernels. Of what users write, it holds only a CustomLoss's expression."""

from collections.abc import Sequence
from typing import NamedTuple

from .call import INTEGER_KINDS, Functor
from .functors import EXPRESSION, MULTINOMIAL, READY, WITH_MEANS

NUMBER = "number"  # In place of an element type: a float that is passed by value.
ANY = "any"  # Whichever type the array has.
INTEGERS = {
    f"{sign}int{bits}": f"detail::stl::{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
REALS = {"float16": "float16", "bfloat16": "bfloat16", "float32": "float", "float64": "double"}
ELEMENTS = {**INTEGERS, **REALS, "bool": "bool"}
_SPELLING = {**ELEMENTS, NUMBER: "detail::plain_number<double>", ANY: "any_element"}


class Predictor(NamedTuple):
    """A linear operand, whose own element type is its matrix's."""

    position: int
    coefficients: str  # Their element type.
    has_offset: bool = False  # That is one more operand, after the mask.


class Kernel(NamedTuple):
    """The types of a call."""

    functor: Functor
    elements: tuple[str, ...]  # Of the operands, the weight and the mask.
    result: str
    in_double: bool
    variables: tuple[int, ...] = ()
    scaled: bool = False  # Whether it takes an upstream gradient.
    weighted: bool = False
    masked: bool = False
    ignores_nan: bool = False
    ignores_label: bool = False
    divides: bool = False  # Whether it is a mean over the weight that is kept.
    partial: bool = False  # Whether its value is one of the functor's derivatives.
    linear: Predictor | None = None
    # The operand whose rows of the Hessian it computes, in double. Those of a linear operand follow its
    # gradient. For a single number, the value is the derivative by it, so the gradients are its row.
    hessian_rows: int | None = None

    def has_offset(self) -> bool:
        return self.linear is not None and self.linear.has_offset

    def has_hessian(self) -> bool:
        return self.linear is not None and self.hessian_rows == self.linear.position

    def is_slope(self) -> bool:
        return self.hessian_rows is not None and not self.has_hessian()

    def is_per_row(self, position: int) -> bool:
        return self.functor.of_rows() and not self.functor.is_row(position)


def general_kernels(functors: Sequence[Functor], in_double: bool) -> list[Kernel]:
    """Those of one shared library."""
    return [each for functor in functors for each in _general_kernels(functor) if each.in_double == in_double]


def _general_kernels(functor: Functor) -> list[Kernel]:
    """A few CPU kernels that serve its calls, but for most means that `divide`. Most row losses have none."""
    if (functor.of_rows() and functor not in MULTINOMIAL.values()) or set(functor.kinds) & set(INTEGER_KINDS):
        return []
    arity = len(functor.kinds)
    value = Kernel(
        functor,
        (ANY,) * (arity + 2),
        ANY,
        False,
        weighted=True,
        masked=True,
        ignores_nan=not functor.of_rows(),
    )
    narrow = [value, value._replace(variables=functor.predictions(), scaled=True)]
    wide = value._replace(in_double=True)
    unweighted = (ANY,) * (arity + 1)
    return [
        *narrow,
        *(
            kernel._replace(elements=unweighted, weighted=False, divides=True)
            for kernel in narrow
            if functor in WITH_MEANS
        ),
        wide,
        wide._replace(variables=tuple(range(arity + 1)), scaled=True),
        *([] if functor.of_rows() else [wide._replace(partial=True)]),
    ]


def _first_serving(wanted: Kernel, kernels: Sequence[Kernel]) -> Kernel | None:
    for kernel in kernels:
        if (
            (kernel.partial, kernel.divides, kernel.linear) == (wanted.partial, wanted.divides, wanted.linear)
            and wanted.hessian_rows is None
            and kernel.in_double >= wanted.in_double
            and kernel.weighted >= wanted.weighted
            and set(kernel.variables) >= set(wanted.variables)
        ):
            return kernel
    return None


def needs_two_sums(functor: Functor, in_double: bool, weighted: bool, variables: tuple[int, ...]) -> bool:
    """Whether its general kernels serve a mean that `divides` only so, which is sooner than compiling."""
    mean = Kernel(functor, (), ANY, in_double, variables, weighted=weighted, divides=True)
    kernels = _general_kernels(functor)
    return len(kernels) > 0 and _first_serving(mean, kernels) is None


def host_kernel(wanted: Kernel) -> tuple[Kernel, list[Kernel]]:
    """The CPU kernel that does the work of `wanted`, and all those in its library."""
    general = _general_kernels(wanted.functor)
    if (kernel := _first_serving(wanted, general)) is not None:
        if wanted.functor.type == EXPRESSION:
            return kernel, general  # A CustomLoss is compiled once.
        ready = next((each for each in READY if wanted.functor in each), None)
        return kernel, general_kernels(ready, kernel.in_double) if ready else [kernel]
    kinds = wanted.functor.kinds.ljust(len(wanted.elements))
    elements = tuple(
        own if kind in INTEGER_KINDS else ANY for own, kind in zip(wanted.elements, kinds, strict=True)
    )
    linear = wanted.linear and wanted.linear._replace(coefficients=ANY)
    kernel = wanted._replace(elements=elements, result=ANY, scaled=bool(wanted.variables), linear=linear)
    return kernel, [kernel]


def _functor_type(kernel: Kernel) -> str:
    spelled = f"detail::row_loss<{kernel.functor.type}>" if kernel.functor.of_rows() else kernel.functor.type
    if kernel.is_slope():
        spelled = (
            f"detail::adapted<differentiating<{kernel.variables.index(kernel.hessian_rows)}>, {spelled}>"
        )
    for adaptor, applies in (
        ("detail::ignoring_target", kernel.ignores_label),
        ("ignoring_nan_if", kernel.ignores_nan),
        ("detail::weighting", kernel.weighted),
        ("detail::masking", kernel.masked),
        (f"detail::computing_in<{'double' if kernel.in_double else 'float'}>", not kernel.partial),
        (f"offsetting<{kernel.linear and kernel.linear.position}>", kernel.has_offset()),
    ):
        if applies:
            spelled = f"detail::adapted<{adaptor}, {spelled}>"
    if not kernel.partial:
        return spelled
    kinds = kernel.functor.kinds.ljust(len(kernel.elements))
    operands = ", ".join("index_t" if kind in INTEGER_KINDS else "double" for kind in kinds)
    return f"partial_derivative<{spelled}, {operands}>"


def _template_arguments(kernel: Kernel) -> str:
    def stored(element: str, per_row: bool) -> str:
        return (
            f"detail::one_per_row<{_SPELLING[element]}>"
            if per_row and element != NUMBER
            else _SPELLING[element]
        )

    def operand(position: int, element: str) -> str:
        spelled, gradient = stored(element, kernel.is_per_row(position)), _SPELLING[element]
        if kernel.linear is not None and position == kernel.linear.position:
            gradient = _SPELLING[kernel.linear.coefficients]
            spelled = f"detail::predictor<{spelled}, {gradient}>"
        if kernel.hessian_rows is not None:
            gradient = _SPELLING[kernel.result]
        order = (position in kernel.variables) * (1 + kernel.has_hessian())
        return f"detail::operand_of<{', '.join([spelled] + [gradient] * order)}>"

    arguments = [operand(position, element) for position, element in enumerate(kernel.elements)]
    if kernel.scaled:
        arguments.append(f"detail::scale_of<{stored(kernel.result, kernel.functor.of_rows())}>")
    request = "detail::as_mean" if kernel.divides else "detail::scaled_sum"
    signature = f"detail::signature<{', '.join(arguments)}>"
    return f"{_functor_type(kernel)}, {request}, {signature}, {_SPELLING[kernel.result]}"


def host_source(kernels: Sequence[Kernel]) -> str:
    calls = "".join(f"    compile_for_host<{_template_arguments(kernel)}>(),\n" for kernel in kernels)
    return f"""\
#include <host.hpp>
{kernels[0].functor.source}
#line 1 "kernels"
const lossfold::python::host_call* lossfold_calls(const lossfold::python::block_converters* given) {{
  using namespace lossfold;
  using namespace lossfold::python;
  converters = given;
  static const host_call calls[] = {{
{calls}  }};
  return calls;
}}
"""


_DEVICE_HEADERS = "#include <device.cuh>\n#pragma nv_hdrstop\n"
_DEVICE_NAMES = "using namespace lossfold;\nusing namespace lossfold::detail;\n"


def device_source(kernel: Kernel) -> str:
    return f"""\
{_DEVICE_HEADERS}{kernel.functor.source}
#line 1 "kernels"
namespace lossfold::python {{
using call = device_call<{_template_arguments(kernel)}>;
}}
{_DEVICE_NAMES}using lossfold::python::call;
__device__ python::call_facts facts = call::facts();
"""


def rescale_source(gradient: str, upstream: str) -> tuple[str, str]:
    """The source, and its kernel."""
    return _DEVICE_HEADERS + _DEVICE_NAMES, f"rescale_kernel<{REALS[gradient]}, {REALS[upstream]}>"


def _kernel_formula(kernel: Functor) -> str:
    """A kernel's functor takes its parameters, and then the squared distance."""
    parameters = "".join(f"p[{i}], " for i in range(len(kernel.kinds) - 1))
    return f"""\
{kernel.source}
template <class T, int Slots>
LOSSFOLD_HD T lossfold::python::kernel_formula(T d, const values<T, Slots>& p) {{
  return {kernel.type}{{}}({parameters}d);
}}
"""


def matrix_host_source(
    kernel: Functor, operation: str, element: str, slots: int, is_scaled: bool, is_hierarchical: bool
) -> str:
    flags = f"{is_scaled}, {is_hierarchical}".lower()
    return f"""\
#include <matrix_call.hpp>
{_kernel_formula(kernel)}
void lossfold_matrix_call(int threads, const lossfold::python::matrix_call& call,
                          lossfold::python::matrix_result& result) {{
  using namespace lossfold::python;
  const lossfold::host_executor cpu(threads);
  result = run_matrix_call<operation::{operation}, {REALS[element]}, {slots}, {flags}>(cpu, call);
}}
"""


def matrix_device_source(kernel: Functor | None) -> str:
    """Without a kernel, it has the steps that do not call one."""
    return "#include <matrix_device.cuh>\n#pragma nv_hdrstop\n" + (_kernel_formula(kernel) if kernel else "")
