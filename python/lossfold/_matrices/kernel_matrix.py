"""`KernelMatrix`, which checks and converts its arguments, and calls the functions in `autograd`."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._arrays.labels import Axis, axis_of, check_paired, check_same_features
from .._C import Operation
from .._compile.call import Array
from .._compile.versions import split_state, with_record
from .._losses.loss import eagerly
from .arrays import as_tensor, has_tensor
from .autograd import LogSumExp, Product, Solve, matrix_of
from .hierarchy import Hierarchy
from .kernels import Kernel


class KernelMatrix:
    """The matrix `K[i, j] = kernel(|rows[i] - columns[j]|²)`, whose entries are computed and never stored.

    >>> K = KernelMatrix(gaussian_kernel(0.5), x)
    >>> smoothed = (K @ v) / K.sum()

    Arrays are float32 or float64 tensors, or anything that NumPy converts. If any input is a tensor, so is
    the result, which can then be differentiated once. Otherwise the result is a NumPy array. pandas and
    xarray objects that are paired must have the same labels.

    Args:
        kernel: A kernel function with its parameters, such as `gaussian_kernel(0.5)`.
        rows: The points of the rows, with shape (count, dimension), or (count,) for points on a line.
        columns: The points of the columns; by default the same as `rows`.
    """

    __array_ufunc__ = None  # So that NumPy leaves `vector @ matrix` to this class.
    takes_tensors: bool  # Whether the points or any of the kernel's parameters were given as tensors.
    # The labels of points that were given as pandas or xarray objects.
    _row_labels: Axis | None
    _column_labels: Axis | None
    _feature_labels: Axis | None

    @eagerly
    def __init__(self, kernel: Kernel, rows: Array, columns: Array = None) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError("the kernel must have its parameters: call it, as in gaussian_kernel(0.5)")
        points = as_tensor(rows, "the points", columns if isinstance(columns, Tensor) else None)
        if points.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"the points must be a float32 or float64 tensor, not {points.dtype}")
        self._hierarchy: Hierarchy | None = None
        self._row_labels = axis_of(rows, 0, "the points")
        self._column_labels = (
            self._row_labels if columns is None else axis_of(columns, 0, "the column points")
        )
        self._feature_labels = axis_of(rows, 1, "the points") or axis_of(columns, 1, "the column points")
        if self._feature_labels:
            check_paired(self._feature_labels, axis_of(kernel.lengthscales, 0, "the lengthscales"))
        self.rows = _as_matrix(points)
        if self.rows.ndim != 2:
            raise ValueError(f"the points must be a vector or a matrix, but have shape {tuple(points.shape)}")
        self.columns = self.rows if columns is None else self.points(columns, "the column points")
        kernel = kernel.for_points(points)
        self.takes_tensors = has_tensor(rows, columns, kernel.lengthscales, *kernel.parameters)
        self.kernel = _for_dimension(kernel, self.rows)

    def __getstate__(self) -> dict[str, Any]:
        """A hierarchical matrix is stored without its trees, which the next call builds again."""
        attributes = vars(self).copy()
        hierarchy, takes_tensors = attributes.pop("_hierarchy"), attributes.pop("takes_tensors")
        axes = {name: attributes.pop(f"_{name}_labels") for name in ("row", "column", "feature")}
        return with_record(
            attributes,
            tolerance=hierarchy and hierarchy.tolerance,
            takes_tensors=takes_tensors,
            labels={name: axis._asdict() for name, axis in axes.items() if axis},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, record = split_state(self, state)
        vars(self).update(attributes, takes_tensors=record["takes_tensors"])
        self._hierarchy = None if record["tolerance"] is None else Hierarchy(record["tolerance"])
        self._row_labels, self._column_labels, self._feature_labels = (
            Axis(**record["labels"][name]) if name in record["labels"] else None
            for name in ("row", "column", "feature")
        )

    def __copy__(self) -> "KernelMatrix":
        """The copy shares the trees."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def check(self, array: Array, name: str, *shape: int) -> Tensor:
        """`array` as a tensor of the points' dtype and device, and of `shape`, where -1 is any size."""
        tensor = as_tensor(array, name, self.rows)
        if (tensor.dtype, tensor.device) != (self.rows.dtype, self.rows.device):
            raise TypeError(
                f"{name} must be a tensor of {self.rows.dtype} on {self.rows.device}, as the points are, "
                f"not {tensor.dtype} on {tensor.device}"
            )
        return _with_shape(tensor, name, shape)

    def points(self, array: Array, name: str) -> Tensor:
        """Checks that `array` is a set of points of the same dimension, and returns it as a matrix."""
        check_same_features(self._feature_labels, axis_of(array, 1, name))
        return self.check(_as_matrix(as_tensor(array, name, self.rows)), name, -1, self.rows.shape[1])

    def inputs(self) -> tuple[Any, ...]:
        """The matrix as the last arguments of the functions in `autograd`."""
        kernel = self.kernel
        # Convert at each call: the lengthscales may be a tensor of another dtype that an optimizer updates.
        lengthscales = None if kernel.lengthscales is None else kernel.lengthscales.to(self.rows)
        return (kernel, self._hierarchy), self.rows, self.columns, lengthscales, *kernel.parameters

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def T(self) -> "KernelMatrix":
        """The transpose, which shares this matrix's points."""
        result = copy.copy(self)
        result.rows, result.columns = self.columns, self.rows
        result._row_labels, result._column_labels = self._column_labels, self._row_labels
        result._hierarchy = self._hierarchy and self._hierarchy.transposed(self.rows, self.columns)
        return result

    @eagerly
    def hierarchical(self, tolerance: float = 1e-4) -> "KernelMatrix":
        """An approximation whose products take near-linear time, and are within `tolerance` in the 2-norm.

        The points must have 1 to 3 dimensions. It is rebuilt whenever the points or the parameters have
        changed. It has no row reduction but `sum`, and no derivatives by its points.
        """
        result = copy.copy(self)
        result._hierarchy = Hierarchy(tolerance)
        matrix_of(*result.inputs()).parts()
        return result

    @eagerly
    def error_estimate(self) -> float:
        """The error that was measured when a hierarchical matrix was built, or 0 if products are exact."""
        parts = matrix_of(*self.inputs()).parts()
        return 0.0 if parts is None else parts.error_estimate

    def __matmul__(self, right: Array) -> Array:
        """The product with a vector, or with a matrix of several."""
        if self._column_labels:
            check_paired(self._column_labels, axis_of(right, 0, "the right-hand side"))
        return self._as_given(self._product(as_tensor(right, "the right-hand side", self.rows)), right)

    def __rmatmul__(self, left: Array) -> Array:
        if self._row_labels:
            check_paired(self._row_labels, axis_of(left, -1, "the left-hand side"))
        return self._as_given(self.T._product(as_tensor(left, "the left-hand side", self.rows).t()).t(), left)

    def sum(self) -> Array:
        """The sum of each row."""
        return self._as_given(self._product(self.rows.new_ones(()).expand(len(self.columns))))

    @eagerly
    def logsumexp(self, offsets: Array = None) -> Array:
        """For each row `i`, the logsumexp over `j` of `K[i, j] + offsets[j]`."""
        return self._as_given(LogSumExp.apply(self._offsets(offsets), *self.inputs()), offsets)

    def argmin(self, offsets: Array = None) -> Array:
        """For each row `i`, the column `j` with the least `K[i, j] + offsets[j]`."""
        return self._as_given(self._index(Operation.argmin, offsets), offsets)

    def argmax(self, offsets: Array = None) -> Array:
        """For each row `i`, the column `j` with the greatest `K[i, j] + offsets[j]`."""
        return self._as_given(self._index(Operation.argmax, offsets), offsets)

    def min(self, offsets: Array = None) -> Array:
        """For each row `i`, the least `K[i, j] + offsets[j]`."""
        return self._as_given(self._entries_at(self._index(Operation.argmin, offsets), offsets), offsets)

    def max(self, offsets: Array = None) -> Array:
        """For each row `i`, the greatest `K[i, j] + offsets[j]`."""
        return self._as_given(self._entries_at(self._index(Operation.argmax, offsets), offsets), offsets)

    @eagerly
    def solve(
        self,
        right: Array,
        shift: Array,
        *,
        tolerance: float = 1e-4,
        max_iterations: int = 1000,
        rank: int = 400,
        seed: int = 0,
        progress: Callable[[int, float], object] | None = None,
        may_stop_short: bool = False,
    ) -> Array:
        """`(K + diag(shift))⁻¹ right` by conjugate gradients, for a symmetric, positive semidefinite `K`.

        It raises a `SolveError` if it cannot reach the tolerance, in a backward pass too.

        Args:
            right: One right-hand side, or a matrix with one in each column.
            shift: A number, or one for each point. It must be positive, unless `rank` is 0.
            tolerance: The bound on each residual's norm, relative to its right-hand side's.
            max_iterations: The limit on the iterations.
            rank: The rank of the pivoted Cholesky preconditioner, or 0 for none.
            seed: Seeds the choice of its pivots.
            progress: Called after each iteration with its number and the residual.
            may_stop_short: Return the best estimate instead, with a `ConvergenceWarning`.
        """
        check_paired(
            self._row_labels, axis_of(right, 0, "the right-hand side"), axis_of(shift, 0, "the shift")
        )
        size = len(self.rows)
        given = as_tensor(right, "the right-hand side", self.rows)
        sides = self.check(_as_matrix(given), "the right-hand side", size, -1)
        shifts = torch.as_tensor(
            shift if isinstance(shift, int | float) else as_tensor(shift, "the shift"),
            dtype=sides.dtype,
            device=sides.device,
        )
        shifts = self.check(
            shifts.reshape(()).expand(size) if shifts.numel() == 1 else shifts, "the shift", size
        )
        options = _C.Options(tolerance, max_iterations, rank, 0, seed, progress)
        options.may_stop_short = may_stop_short
        solution: Tensor = Solve.apply(sides, shifts, options, *self.inputs())
        return self._as_given(solution[:, 0] if given.ndim == 1 else solution, right, shift)

    def _as_given(self, result: Tensor, *given: object) -> Array:
        """`result` as a NumPy array, unless the matrix or any of `given` has a tensor."""
        return result if self.takes_tensors or has_tensor(*given) else result.numpy()

    @eagerly
    def _product(self, right: Tensor) -> Tensor:
        sides = self.check(_as_matrix(right), "the right-hand side", len(self.columns), -1)
        product: Tensor = Product.apply(sides, *self.inputs())
        return product[:, 0] if right.ndim == 1 else product

    def _offsets(self, offsets: Array) -> Tensor:
        if self._hierarchy is not None:
            raise NotImplementedError(
                "lossfold: a hierarchical matrix has no row reduction but sum; use the exact one"
            )
        if self._column_labels:
            check_paired(self._column_labels, axis_of(offsets, 0, "the offsets"))
        if offsets is None:
            return self.rows.new_zeros(()).expand(len(self.columns))
        return self.check(offsets, "the offsets", len(self.columns))

    @eagerly
    def _index(self, operation: Operation, offsets: Array) -> Tensor:
        if len(self.columns) == 0:
            raise ValueError(f"{operation.name} needs at least one column")
        indices = self.rows.new_empty(len(self.rows), dtype=torch.int64)
        matrix_of(*self.inputs()).run(operation, indices, self._offsets(offsets))
        return indices

    @eagerly
    def _entries_at(self, columns: Tensor, offsets: Array) -> Tensor:
        """`K[i, columns[i]] + offsets[columns[i]]`, differentiably.

        Each entry equals the kernel between its two points' difference and the origin, which is a product.
        """
        to_origin = copy.copy(self)
        to_origin.rows = self.rows - self.columns[columns]
        to_origin.columns = self.rows.new_zeros(1, self.rows.shape[1])
        return to_origin._product(self.rows.new_ones(1)) + self._offsets(offsets)[columns]


def _for_dimension(kernel: Kernel, points: Tensor) -> Kernel:
    """Checks the kernel against the points' dimension, and makes a tensor of any lengthscales."""
    dimension = points.shape[1]
    if kernel.needs_a_line and dimension > 1:
        raise ValueError(
            f"the points have dimension {dimension}, but periodic_kernel is not positive definite beyond "
            "dimension 1. For a period in more dimensions, map that coordinate to its sine and cosine, and "
            "use a kernel that is not periodic"
        )
    if kernel.lengthscales is None:
        return kernel
    lengthscales = as_tensor(kernel.lengthscales, "the lengthscales")
    return kernel.replace(lengthscales=_with_shape(lengthscales, "the lengthscales", (dimension,)))


def _with_shape(tensor: Tensor, name: str, shape: tuple[int, ...]) -> Tensor:
    if tensor.ndim != len(shape) or any(
        size not in (-1, own) for size, own in zip(shape, tensor.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
    return tensor


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor[:, None] if tensor.ndim == 1 else tensor
