"""The public class of all data sets."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from .. import checks
from ..linalg.arrays import Array, Rows
from ..models.activations import Activation, activation
from ..models.features import FeatureMap
from ..models.kernels import PRECOMPUTED
from ..models.own_weights import Weights
from ..models.weights import weight_law
from .layers import InnerLayer
from .specification import DataSpecification, flat_if_single


class Arrays(NamedTuple):
    X: Any  # an array, or from ``raw`` a frame
    y: Array
    X_test: Any
    y_test: Array


class Data:
    """Training and test data for any (p, T). The functions of ``rmt.datasets`` make one.

    T takes the first T samples, so training sets are nested and the test samples are fixed.

    Parameters
    ----------
    data_spec : object
        Private: the source of the samples, and how they are prepared.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits(classes=(7, 9), test_size=100)
    >>> data.p, data.T, data.test_size, data.classes
    (64, 258, 100, (7, 9))
    """

    def __init__(self, data_spec: DataSpecification) -> None:
        self._spec = data_spec

    @property
    def p(self) -> int | None:
        """The number of features, or None if the data have none of their own."""
        return self._spec.source.dimension

    @property
    def T(self) -> int | None:
        """The number of training samples, or None if it is unlimited and T must be given."""
        return self._spec.source.size

    @property
    def test_size(self) -> int:
        """The number of test samples, in all the test sets together."""
        return self._spec.source.test_size

    @property
    def tests(self) -> dict[str, int]:
        """The size of each named test set. It is empty unless they were given as ``tests``."""
        return dict(self._spec.source.tests)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The class labels in the order of their encoding, or None for a regression."""
        return self._spec.source.classes

    @property
    def report(self) -> str:
        """What was done to each column of a user's table. It is empty for other data."""
        return str(self._spec.report or "")

    def _rows(self, p: int, T: int | None, test: str | None = None) -> list[Rows]:
        data_spec = self._spec
        spans = data_spec.spans_with_one_test(data_spec.size("T", T), test)
        return [data_spec.source.ordered(*span, p, data_spec.seed) for span in spans]

    def load(self, p: int | None = None, T: int | None = None, test: str | None = None) -> Arrays:
        """Load the samples into memory, with the values that a sweep sees.

        Parameters
        ----------
        p : int, optional
            The input dimension. By default the data's own.
        T : int, optional
            The number of training samples, which are the first T. By default all.
        test : str, optional
            The name of the test set, if they have names. By default the first.

        Returns
        -------
        X : ndarray of shape (T, p)
            The training inputs, preprocessed and projected.
        y : ndarray of shape (T,) or (T, outputs)
            Their preprocessed targets, 1-D for one output. Before any centring, two classes are
            −1 and +1, and more are 0/1 columns.
        X_test, y_test : ndarray
            The same for the test set. All four are fields of a named tuple.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> X, y, X_test, y_test = rmt.datasets.digits().load(p=16, T=100)
        >>> X.shape, y.shape, X_test.shape
        ((100, 16), (100, 10), (449, 16))
        """
        p = self._spec.size("p", p)
        X, Y, X_test, Y_test, *_ = self._spec.preparation(p)(*self._rows(p, T, test))
        return self._shown(
            Arrays(X, flat_if_single(Y), X_test, flat_if_single(Y_test)), centred=True
        )

    def _shown(self, arrays: Arrays, *, centred: bool = False) -> Arrays:
        """Centre a series' targets, and give a kernel's values at the training set for its rows."""
        if self._spec.source.is_series and centred:
            mean = arrays.y.mean(axis=0)
            return arrays._replace(y=arrays.y - mean, y_test=arrays.y_test - mean)
        if not self._spec.source.is_kernel:
            return arrays
        X, X_test = (PRECOMPUTED.matrix(A, arrays.X) for A in (arrays.X, arrays.X_test))
        return arrays._replace(X=X, X_test=X_test)

    def raw(self, p: int | None = None, T: int | None = None, test: str | None = None) -> Arrays:
        """Load the same samples as ``load``, before preprocessing and projection.

        Parameters
        ----------
        p : int, optional
            The input dimension, for data without one of their own. Others keep all their columns.
        T : int, optional
            The number of training samples, which are the first T. By default all.
        test : str, optional
            The name of the test set, if they have names. By default the first.

        Returns
        -------
        X : ndarray or pandas.DataFrame of shape (T, columns)
            The training inputs. A table with text, dates or gaps gives a frame, before encoding.
        y : ndarray of shape (T,) or (T, outputs)
            Their targets, 1-D for one output. Classes have their own labels.
        X_test, y_test : ndarray or pandas.DataFrame
            The same for the test set. All four are fields of a named tuple.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.datasets.digits(classes=(7, 9)).raw(T=4).y
        array([7, 9, 7, 9])
        """
        data_spec = self._spec
        p, T = data_spec.size("p", p), data_spec.size("T", T)
        spans = data_spec.spans_with_one_test(T, test)
        return self._shown(Arrays(*data_spec.raw(*spans[0], p), *data_spec.raw(*spans[1], p)))

    def through(
        self,
        sigma: str | Activation,
        width: int,
        layer_seed: int | None = None,
        *,
        weights: str | Weights = "gaussian",
    ) -> "Data":
        """Append a random layer, so that a sweep studies a deeper network.

        The preprocessed samples become σ(XWᵀ)/√width. The theory holds this W fixed, as it does
        the data, so average over a few ``data_seed``. p stays the dimension of the inputs.

        Parameters
        ----------
        sigma : str or Activation
            The layer's activation.
        width : int
            Its number of neurons.
        layer_seed : int, optional
            Draws W, apart from every other layer and from a sweep's own. By default it follows
            ``data_seed``, or is 0 where that is None.
        weights : str or Weights, default "gaussian"
            The law of the entries of W.

        Returns
        -------
        Data
            A new data set, which can take further layers.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.datasets.digits().through("relu", 256).load(T=100).X.shape
        (100, 256)
        """
        data_spec = data_spec_of(self, also=["layers", "tests"])
        layer = InnerLayer(
            features=FeatureMap(activation(sigma), weight_law(weights)),
            width=checks.size("width", width),
            depth=len(data_spec.layers),
            seed=None if layer_seed is None else checks.whole("layer_seed", layer_seed, 0),
        )
        return Data(replace(data_spec, layers=(*data_spec.layers, layer)))

    def __repr__(self) -> str:
        return self._spec.described()


def data_spec_of(data: object, *, also: Collection[str] = ()) -> DataSpecification:
    """Return the private side of a data set.

    ``also`` admits data with "layers" or named "tests", a "kernel" or a "series".
    """
    if not isinstance(data, Data):
        raise TypeError(
            f"data is a {type(data).__name__}, not a data set. Make one with rmt.datasets, "
            "for example rmt.datasets.from_arrays(X, y)."
        )
    if data._spec.source.is_kernel and "kernel" not in also:
        raise ValueError(
            "These data are a kernel matrix, and this needs the samples' inputs. Give those, or "
            "use a sweep with the label 'precomputed'."
        )
    if data._spec.source.is_series and "series" not in also:
        raise ValueError(
            "These data are a series. Use ReservoirSweep, or in a scenario kind = 'reservoir'."
        )
    if data._spec.layers and "layers" not in also:
        raise ValueError("A model of one layer is chosen here. Give the data without through().")
    if data._spec.source.tests and "tests" not in also:
        raise ValueError(
            "These data have named test sets, and this takes only one. Give it as X_test and "
            "y_test, or as test_path."
        )
    return data._spec
