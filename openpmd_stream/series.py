"""`open`, and the `Series` that it returns: a thin face over a `View`."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .core.component import Attrs
from .core.groups import Iteration
from .core.view import Face, open_view
from .errors import Error, MissingPackageError
from .index.locate import Paths
from .parallel import Workers
from .problems import Problem
from .text import one_line

if TYPE_CHECKING:
    import pandas
    import xarray

Result = TypeVar("Result")


def open(
    path: Paths,
    *,
    strict: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    index_cache: bool = True,
) -> "Series":
    """Open a series for reading. It is never changed or locked, and no array is read yet.

    Parameters
    ----------
    path : str or path-like, or a list of them
        A file, a BP folder, a pattern such as "monitor_%T.h5" or "monitor_*.h5", a .pmd file, or
        a run's folder, which stands for the one series at or below it that is not the lost
        particles. It may be a URL, or lead into an uncompressed .tar archive. A list has the
        parts of a restarted run, in any order, and joins them. Where they overlap, the later one
        is read. See docs/runs.md.
    strict : bool, default False
        Raise for anything that would otherwise join `Series.problems` with a warning.
    storage_options : dict, optional
        For a URL: what fsspec's file system takes, such as ``{"headers": {...}}`` for HTTP.
    index_cache : bool, default True
        If listing the series is slow, keep what was found in the user's cache folder, and use it
        the next time.

    Returns
    -------
    Series
        The iterations, by number.

    Raises
    ------
    FileNotFoundError
        If there is no series at `path`.
    ValueError
        If the folder holds several series, the file is of a kind that cannot be read, or two parts
        start at the same place.
    DamagedError
        If damage leaves nothing to read, or with `strict` if there is any problem.
    AccessError
        If the system refuses or fails a read.

    See Also
    --------
    find : List the series below a folder.
    follow : Read a series while it is written.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> series.format, series.encoding, len(series)
    ('bp5', 'group', 30)
    """
    return Series(open_view(path, strict, index_cache=index_cache, storage_options=storage_options))


class Series(Face):
    """The iterations of one run, by number. You get one from `open`.

    ``series[n]`` is the iteration with the number `n`; use `at` to go by position. An unknown
    number raises `KeyError`, and a broken iteration `DamagedError`. Loops, `len` and ``in`` cover
    the iterations that can be read, and loops go in ascending order.

    A series is the run that was opened. If a new run takes its place, a read gives the old run's
    values or raises `ReplacedError`. Any read raises `AccessError` if the file system fails.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> len(series), series.indices[:3], 52 in series
    (30, [1, 52, 103], True)
    >>> series[52]
    <Iteration 52: time 0; particles beam (198)>
    >>> [iteration.particles["beam"].count for iteration in series]
    [200, 198, 192, ...]
    """

    @property
    def path(self) -> str:
        """The absolute path of the series; for a file-based one, its pattern.

        That of joined parts names them all, with " + " between them.
        """
        return self._view.path

    @property
    def format(self) -> str:
        """One of "bp5", "bp4", "hdf5", "json" and "toml", as the bytes say; of parts, the last."""
        return self._view.index.format

    @property
    def encoding(self) -> str:
        """How iterations are stored: "file" (one file for each), "group" or "variable"."""
        return self._view.index.encoding

    @property
    def attrs(self) -> Attrs:
        """The root attributes as stored; in a file-based series, those of its first file."""
        return self._view.attrs

    @property
    def indices(self) -> list[int]:
        """The numbers of the iterations that can be read, ascending."""
        return self._view.indices

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired, and why, as a list of `Problem`.

        Asking checks each file cheaply and looks through the first iteration. Deeper damage and
        further repairs join the list as you read.
        """
        return self._view.find_problems()

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Iteration]:
        return iter(self._view)

    def __reversed__(self) -> Iterator[Iteration]:
        return reversed(self._view)

    def __contains__(self, number: object) -> bool:
        return number in self._view

    def __getitem__(self, number: int) -> Iteration:
        return self._view[number]

    def at(self, position: int) -> Iteration:
        """Get an iteration by its position, where ``series[n]`` goes by its number.

        Parameters
        ----------
        position : int
            A position in `indices`. Negative ones count from the end.

        Returns
        -------
        Iteration
            The same as ``series[series.indices[position]]``.

        Raises
        ------
        IndexError
            If there is no such position.
        DamagedError
            If the iteration's metadata turns out to be broken.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> series.at(0).index, series.at(-1).index
        (1, 1480)
        """
        return self._view.at(position)

    def select(
        self,
        *,
        start: int | None = None,
        stop: int | None = None,
        every: int = 1,
        indices: Iterable[int] | None = None,
        turns: Iterable[int] | slice | None = None,
    ) -> "Series":
        """Keep some of the iterations, without reading them.

        The range is applied first, then `indices`, then `turns`, then `every`.

        Parameters
        ----------
        start : int, optional
            The lowest iteration number to keep.
        stop : int, optional
            Keep only iteration numbers below this one.
        every : int, default 1
            Keep one output in so many, beginning with the first. Broken outputs count too, so
            damage does not shift the rest.
        indices : iterable of int, optional
            Keep only these iteration numbers.
        turns : iterable of int or slice, optional
            Keep only the outputs of these turns of a ring, such as ``[0, 100]`` or
            ``slice(100, 200, 10)``. Turns count from 0, and negative ones from the end, so ``[-1]``
            is the last. This reads a few iterations' attributes.

        Returns
        -------
        Series
            A view of the same files, with the same interface.

        Raises
        ------
        ValueError
            If a number is not whole, `start` or `stop` is negative, `every` is less than 1, or the
            series does not tell its turns.
        KeyError
            If `indices` or `turns` lists one that the series does not have.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> series.select(start=100, stop=400, every=2).indices
        [103, 205, 307]
        >>> series.select(indices=series.indices[-2:]).indices
        [1429, 1480]
        >>> series.select(turns=slice(10, None, 10)).indices
        [511, 1021]
        """
        if turns is None:
            return Series(self._view.select(start=start, stop=stop, every=every, indices=indices))
        from .ring.selecting import select_turns

        view = self._view.select(start=start, stop=stop, indices=indices)
        return Series(select_turns(view, turns).select(every=every))

    def refresh(self) -> list[int]:
        """Pick up what a running writer has finished since the opening or the last refresh.

        The views from `select` grow too, as far as they select the new iterations.

        Returns
        -------
        list of int
            The iteration numbers that are new, ascending.

        Raises
        ------
        ReplacedError
            If the series was wiped, or a new run has taken its place.

        See Also
        --------
        follow : Wait for each new iteration in a loop.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> series.refresh()  # this run is over
        []
        """
        return self._view.refresh()

    def map(
        self, function: Callable[[Iteration], Result], *, workers: int = 1, executor: Any = None
    ) -> list[Result]:
        """Call a function on each iteration, here or in other processes.

        An error in `function` ends the work and is raised here.

        Parameters
        ----------
        function : callable
            Takes an `Iteration`. It may be a lambda. Results from other processes must pickle.
        workers : int, default 1
            The number of processes. With 1 and no `executor`, the work is done in this one.
        executor : concurrent.futures.Executor or dask.distributed.Client, optional
            Run on this, instead of starting processes.

        Returns
        -------
        list
            One result for each readable iteration, in the order of `indices`.

        Raises
        ------
        ValueError
            If `workers` or `executor` cannot be used.
        RuntimeError
            If a worker process dies.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> series.select(stop=200).map(lambda iteration: iteration.particles["beam"].count)
        [200, 198, 192, ...]
        """
        from .reduce.engine import map_iterations

        return list(map_iterations(self._view, function, Workers(workers, executor)))

    def table(self, path: str = "", columns: Sequence[str] | None = None) -> "pandas.DataFrame":
        """Tabulate the scalar attributes of one node over the iterations. No array is read.

        Parameters
        ----------
        path : str, optional
            The node, such as "particles/beam". By default, the iteration itself.
        columns : sequence of str, optional
            The columns to keep, in this order. By default, all.

        Returns
        -------
        pandas.DataFrame
            One row for each iteration, indexed by its number. Beside the attributes there are the
            iteration's `time` and a species' particle `count`. A ring adds the `turn`, and the
            `monitor` if it has several. ``attrs["units"]`` has the units that are known.

        Raises
        ------
        KeyError
            If no iteration has the node, or one of the columns.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> table = series.table("particles/beam", ["turn", "count", "sig_x"])
        >>> table.loc[52, ["turn", "count"]].astype(int).tolist()
        [1, 198]
        """
        from .reduce.tables import attribute_table

        return attribute_table(self._view, path, columns)

    def to_xarray(self, group: str | None = None, **options: Any) -> "xarray.Dataset":
        """Present one species or mesh as an xarray Dataset, whose arrays are read on demand.

        Parameters
        ----------
        group : str, optional
            "particles/<species>", "meshes/<record>" or "iterations". It may be left out if there
            is only one species or mesh.
        **options
            As for `xarray.open_dataset`. The most useful are ``iteration=N`` for one iteration,
            ``chunks={}`` for Dask arrays, ``mask_and_scale=False`` for values without `unitSI`,
            and ``max_memory="2 GB"`` for the largest single read.

        Returns
        -------
        xarray.Dataset
            Particle variables have the dimensions (iteration, particle). Beside the records there
            are `x`, `px` and the other coordinates as `beam` defines them, with offsets applied.
            All are padded to the largest count with NaN, except ids, which stay integers and are
            padded with 0. `valid` masks the padding. A mesh's coordinates are where its values lie.

        Raises
        ------
        ImportError
            If you ask for `chunks`, and Dask is not installed.
        KeyError
            If there is no such group.
        ValueError
            If `group` is needed and left out, an option cannot be honoured, or a mesh changes its
            shape between iterations.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> x = series.to_xarray("particles/beam")["x"]
        >>> x.dims, x.shape
        (('iteration', 'particle'), (30, 200))
        """
        import xarray

        chunks = options.pop("chunks", None)
        # By its registered name, since the engine builds on `beam`, which builds on this module.
        dataset = xarray.open_dataset(self._view, engine="openpmd", group=group, **options)  # type: ignore[arg-type]
        return dataset if chunks is None else _chunked(dataset, chunks, self.path)

    def close(self) -> None:
        """Close the open files, as the end of a ``with`` block does.

        The series stays usable: anything that is read afterwards opens what it needs again.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> series.close()
        >>> series[52].particles["beam"].count
        198
        """
        self._view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        from .core.description import as_text

        with suppress(Error):
            return as_text(self._view)
        return f"<Series {one_line(self.path)}: unreadable>"

    def _repr_html_(self) -> str | None:
        from .core.description import as_html

        with suppress(Error):
            return as_html(self._view)
        return None


def _chunked(dataset: "xarray.Dataset", chunks: Any, path: str) -> "xarray.Dataset":
    """Chunking afterwards makes Dask's keys depend on the index, and not just on the path."""
    preferred: dict[Any, Any] = {}
    for variable in dataset.data_vars.values():
        preferred |= variable.encoding.get("preferred_chunks", {})
    lazy = [name for name in dataset.variables if "preferred_chunks" in dataset[name].encoding]
    try:
        chunked = dataset[lazy].chunk(preferred | chunks if isinstance(chunks, dict) else chunks)
    except (ImportError, ValueError) as error:  # which one depends on xarray's version
        if importlib.util.find_spec("dask") is not None:
            raise
        raise MissingPackageError(
            f"{path}: chunks needs Dask. Install it with `pip install 'openpmd-stream[dask]'`."
        ) from error
    for name in lazy:
        dataset[name] = chunked[name].variable
    return dataset
