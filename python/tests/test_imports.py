"""The package's modules import one way. Imports inside functions and under TYPE_CHECKING count too."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import lossfold

# A module may import from its own layer and from those before it.
LAYERS = [
    "_C",
    "_compile",
    "_arrays",
    "_torch",
    "_losses",
    "_trace",
    "math",
    "_fuse",
    "_matrices",
    "_stored",
    "__init__",
]
PACKAGE = Path(lossfold.__file__).parent
FILES = {".".join(file.relative_to(PACKAGE).with_suffix("").parts): file for file in PACKAGE.rglob("*.py")}


def imported_names(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name(
                "." * node.level + (node.module or ""), f"lossfold.{module}".rpartition(".")[0]
            )
            yield from (f"{base}.{alias.name}" for alias in node.names)


def module_of(name):
    """The longest prefix of a dotted name that is one of the package's modules."""
    while name and name not in (*FILES, "_C"):
        name = name.rpartition(".")[0]
    return name or "__init__"


IMPORTS = {
    module: {
        module_of(name[len("lossfold.") :])
        for name in imported_names(module)
        if name.split(".")[0] == "lossfold"
    }
    for module in FILES
}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_no_module_imports_a_later_layer():
    assert "_torch.compiling" in IMPORTS["_losses.loss"]  # That import is inside a function.
    assert not [
        (module, other) for module in IMPORTS for other in IMPORTS[module] if layer(other) > layer(module)
    ]


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
