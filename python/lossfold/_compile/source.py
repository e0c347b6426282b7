"""The C++ sources that instantiate a call's kernels. They are written with the headers in python/include."""

from collections.abc import Sequence

from .call import Functor
from .call_types import ANY, NUMBER, CallTypes, OtherResult
from .definitions import COMBINATION, LIBRARY, definition_of, library_definitions
from .elements import CPP_TYPES, REALS

_SPELLING = {**CPP_TYPES, NUMBER: "detail::plain_number<double>", ANY: "any_element"}


def _functor_type(types: CallTypes) -> str:
    """The loss inside its adaptors, which are listed from the inside out."""
    spelled = types.specialized or definition_of(types.functor.description).cpp_type
    if types.functor.of_rows():
        spelled = f"detail::row_loss<{spelled}>"
    if types.value_is_derivative():
        spelled = f"detail::adapted<differentiating<{types.variables.index(types.hessian_rows)}>, {spelled}>"
    for adaptor, applies in (
        ("detail::ignoring_target", types.ignores_label),
        ("ignoring_nan_if", types.ignores_nan),
        ("detail::weighting", types.weighted),
        ("detail::masking", types.masked),
        (f"detail::computing_in<{'double' if types.in_double else 'float'}>", not types.is_partial),
        (f"offsetting<{types.linear and types.linear.position}>", types.has_offset()),
        ("on_shard", types.shard is not None),
    ):
        if applies:
            spelled = f"detail::adapted<{adaptor}, {spelled}>"
    if not types.is_partial:
        return spelled
    operands = ", ".join("index_t" if types.is_integer(i) else "double" for i in range(len(types.elements)))
    return f"partial_derivative<{spelled}, {operands}>"


def _request(types: CallTypes) -> str:
    if types.shard is None:
        return "detail::as_mean" if types.divides_by_weight else "detail::scaled_sum"
    variables, used = types.shard
    if used:
        return f"shard_request<shard_gradients<{', '.join(map(str, used))}>>"
    numbers = "".join(f", {position}" for position in variables if types.is_per_row(position))
    return f"shard_request<shard_records<{'true' if variables else 'false'}{numbers}>>"


def _result_type(types: CallTypes) -> str:
    if not (types.means or types.others):
        return _SPELLING[types.result]

    def element(result: OtherResult) -> str:
        is_plain = result.element in (*REALS, ANY) and not result.is_sum
        return _SPELLING[result.element] if is_plain else f"scalar_element<{_SPELLING[result.element]}>"

    means, others = (
        f"detail::indices<{', '.join(map(str, positions))}>"
        for positions in (types.means, [each.position for each in types.others])
    )
    return (
        f"several_results<{', '.join([means, _SPELLING[types.result], others, *map(element, types.others)])}>"
    )


def _template_arguments(types: CallTypes) -> str:
    """Of `compile_for_host` and `device_call`."""

    def stored(element: str, per_row: bool) -> str:
        spelled = _SPELLING[element]
        return f"detail::one_per_row<{spelled}>" if per_row and element != NUMBER else spelled

    def operand(position: int, element: str) -> str:
        spelled, gradient = stored(element, types.is_per_row(position)), _SPELLING[element]
        if types.functor.is_short(position):
            spelled = f"detail::in_short_rows<{spelled}>"
        if types.linear is not None and position == types.linear.position:
            gradient = _SPELLING[types.linear.coefficients]
            spelled = f"detail::predictor<{spelled}, {gradient}>"
        if types.hessian_rows is not None:
            gradient = _SPELLING[types.result]
        if types.written and position in types.variables:
            gradient = _SPELLING[types.written[types.variables.index(position)]]
        order = (position in types.variables) * (1 + types.has_linear_hessian())
        return f"detail::operand_of<{', '.join([spelled] + [gradient] * order)}>"

    arguments = [operand(position, element) for position, element in enumerate(types.elements)]
    if types.takes_upstream:
        arguments.append(f"detail::scale_of<{stored(types.result, types.functor.of_rows())}>")
    signature = f"detail::signature<{', '.join(arguments)}>"
    return f"{_functor_type(types)}, {_request(types)}, {signature}, {_result_type(types)}"


def host_source(kernels: Sequence[CallTypes]) -> str:
    """A shared library of CPU kernels. Only the first one's functor may need source of its own."""
    calls = "".join(f"    compile_for_host<{_template_arguments(types)}>(),\n" for types in kernels)
    return f"""\
#include <host.hpp>
{definition_of(kernels[0].functor.description).cpp_source}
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


def device_source(types: CallTypes) -> str:
    """For NVRTC, which compiles one GPU kernel from it at a time, as the planner asks for them."""
    return f"""\
{_DEVICE_HEADERS}{definition_of(types.functor.description).cpp_source}
#line 1 "kernels"
namespace lossfold::python {{
using call = device_call<{_template_arguments(types)}>;
}}
{_DEVICE_NAMES}using lossfold::python::call;
__device__ python::call_facts facts = call::facts();
"""


def small_kernels(types: CallTypes) -> tuple[str, ...]:
    """The names of a call's facts, and of the small kernels that csrc/device_code.cpp will likely want."""
    if not types.functor.of_rows():
        return ()
    main, summary = 0, 1  # As in python/include/device_facts.hpp.
    strided, finalize_totals = 0, 3  # As in `row_kernel_id`.
    kernels = [(main, finalize_totals)]
    if (
        types.divides_by_weight
        and types.variables
        and set(types.variables) <= set(types.functor.predictions())
    ):
        kernels += [(summary, strided), (summary, finalize_totals)]  # They only sum the rows' weights.
    name = "lossfold::detail::kernel_in<row_kernel_list<call::pass<{}>>, {}>"
    return "&facts", *(name.format(*kernel) for kernel in kernels)


def rescale_source(gradient: str, upstream: str) -> tuple[str, str]:
    """The source of the kernel that scales a gradient in place, and that kernel's name."""
    return _DEVICE_HEADERS + _DEVICE_NAMES, f"rescale_kernel<{REALS[gradient]}, {REALS[upstream]}>"


def head_steps_source() -> str:
    """For NVRTC, which compiles each step of the driver of heads from it."""
    headers = "detail/device/item_kernel.cuh", "detail/heads/steps.hpp"
    return "".join(f"#include <lossfold/{header}>\n" for header in headers) + "#pragma nv_hdrstop\n"


def _kernel_expression(kernel: Functor, first: int, sources: list[str]) -> str:
    """A kernel function of the squared distance `d` and the parameters from `p[first]` on.

    The functors of its traced parts are appended to `sources`, each with a name of its own.
    """
    definition = definition_of(kernel.description)
    if definition.origin == COMBINATION:
        left, right = definition.parts
        before = _kernel_expression(left, first, sources)
        after = _kernel_expression(right, first + len(left.kinds) - 1, sources)
        return f"({before} {definition.cpp_type} {after})"
    parameters = [f"p[{first + i}]" for i in range(len(kernel.kinds) - 1)]
    if definition.origin == LIBRARY:
        return f"{definition.cpp_type}{{}}({', '.join(['d', *parameters])})"
    name = f"{definition.cpp_type}_{len(sources)}"
    sources.append(definition.cpp_source.replace(definition.cpp_type, name) + "\n")
    return f"{name}{{}}({', '.join([*parameters, 'd'])})"


def _kernel_formula(kernel: Functor) -> str:
    sources: list[str] = []
    expression = _kernel_expression(kernel, 0, sources)
    return f"""\
{"".join(sources)}
template <class T, int Slots>
LOSSFOLD_HD T lossfold::python::kernel_formula(T d, const values<T, Slots>& p) {{
  return {expression};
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
    """Without a kernel function, the source serves the solvers' and trees' steps that never call one."""
    return "#include <matrix_device.cuh>\n#pragma nv_hdrstop\n" + (_kernel_formula(kernel) if kernel else "")


def constructors_source() -> str:
    """The table of the library's losses that csrc/functor.hpp declares. The build compiles it into `_C`."""
    counts = {each.cpp_type: len(each.options) for each in library_definitions()}
    entries = "".join(f'      {{"{name}", construct<{name}, {count}>}},\n' for name, count in counts.items())
    return f"""\
lossfold::python::constructor_table lossfold::python::library_constructors() {{
  return {{
{entries}  }};
}}
"""
