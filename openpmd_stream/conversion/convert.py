"""Copy a series to a file for each iteration, or to one file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..core.selection import Selection
from ..core.view import View, as_view, given_view, path_of
from ..errors import ArgumentError
from ..index.locate import PathLike, Paths
from ..live.arrivals import TimeLimit
from ..live.stream import StreamArrivals
from ..parallel import Progress, Workers
from ..problems import ProblemLog
from ..ring.selecting import select_monitor
from ..series import Series
from ..sizes import parse_size
from ..storage.formats import is_stream
from .accounting import account_for_folder
from .following import Following, copy_stream
from .job import Job
from .options import (
    FieldChoice,
    OneFile,
    ParticleChoice,
    PathFilter,
    Settings,
    Target,
    parse_destination,
)
from .plan import parse_shard
from .report import Report, losses

_LEAST_MEMORY = 1000


def convert(
    source: Paths | Series,
    destination: PathLike,
    *,
    every: int = 1,
    start: int | None = None,
    stop: int | None = None,
    monitor: int | None = None,
    circumference: float | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    where: str | None = None,
    fraction: float | None = None,
    species: str | None = None,
    convention: str | None = None,
    box: Mapping[str, float | tuple[float | None, float | None]] | None = None,
    stride: int | Mapping[str, int] = 1,
    dtype: Any = None,
    compress: bool = False,
    verify: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    memory: int | str = "256 MB",
    workers: int = 1,
    executor: Any = None,
    shard: str | tuple[int, int] | None = None,
    follow: bool = False,
    timeout: float | None = None,
    until_timeout: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Copy a series to a file for each iteration, or to one file, and verify the copy.

    The source is never changed. If part of it is unreadable, the rest is copied, the report names
    what is lost, and you get a `ProblemWarning`. Call `verify` before you delete the source. The
    copy gets a checksum file, with which `audit` can check it later. A source that has one is
    audited first, and what fails counts as unreadable. See docs/convert.md.

    Parameters
    ----------
    source : Series, path or list of paths
        What to copy. Of a view, only the selected iterations are copied. Of a run's folder, the
        main series is copied, and the report is not complete if the folder holds anything else.
        A list has the parts of a restarted run, as in `open`.
    destination : path
        A pattern such as "out/monitor_%06T.bp5", where %06T is the iteration number padded to six
        digits. The suffix chooses the format: .bp5 (or .bp), .bp4 or .h5. Without %T, the copy is
        one series: variable-based for .bp5 and .bp, and group-based for .h5. Upper case and .hdf5
        work too, but openpmd-api knows neither.
    every : int, default 1
        Copy every Nth output.
    start, stop : int, optional
        Copy from the iteration number `start` up to, but not including, `stop`.
    monitor : int, optional
        Copy only the outputs of this monitor of a ring, counting from 0. `every` counts those.
        Unlike a view from `beam.monitors`, this takes the outputs that come while you `follow`.
    circumference : float, optional
        The length of the ring in metres, as in `beam.monitors`. The copy records it.
    include, exclude : str or iterable of str, optional
        Globs on the paths to keep, or to leave out, such as "meshes/E" or "particles/*/momentum".
        A group takes everything below it. A glob that matches nothing is refused.
    where : str, optional
        Keep only the particles that pass this filter in their iteration, such as "uz > 200" or
        "abs(x) < 3 * sig_x". docs/beam.md has the language.
    fraction : float, optional
        Keep this share of the particles, the same ones in every iteration. Their weights grow, so
        that the charge is kept. See the Notes.
    species : str, optional
        Apply `where` and `fraction` to this species alone, and copy the others whole.
    convention : {"impactx", "standard"}, optional
        What the coordinates in `where` mean, as in `beam.moments`.
    box : dict, optional
        Keep only this part of the meshes, such as ``{"z": (0, 5e-6)}``, in their `axis_units`.
        Both ends count, None is an open end, and one number is the nearest plane. All components
        keep the same cells, so a staggered one may have a value just outside. A box between two
        values keeps the nearer plane. The grid's attributes become doubles that keep each value at
        its true place. A moving window or a refined level is left out where it has no written cell
        in the box. thetaMode keeps all modes, and if the box leaves out the axis, openPMD-viewer
        draws the halves as if they met. With `follow`, a box that a window may yet reach is not
        refused.
    stride : int or dict, default 1
        Keep every Nth cell along each axis of the meshes, or along some, as in ``{"z": 4}``.
        For every Nth output, use `every`. A refined level counts its own cells.
    dtype : {"float32", "float64"}, optional
        Store floating-point meshes in this type, and complex ones as two of it. Tiny values lose
        digits or become 0.
    compress : bool, default False
        Compress without loss: gzip for HDF5, and for BP blosc, or bzip2 if openpmd-api lacks that.
    verify : bool, default True
        Read each file back and compare it with the source, and audit a source that has checksums.
    resume : bool, default False
        Continue an earlier copy: write only what is missing, broken or out of date.
    overwrite : bool, default False
        First remove the files that match `destination`, even if they are the only copy of a run.
    dry_run : bool, default False
        Write nothing, and report what would be written. The size is estimated from eight
        iterations.
    memory : int or str, default "256 MB"
        The size of each worker's buffers, in bytes or as text such as "2 GiB". Thinning adds one
        bit for each particle. A compressed source adds up to two blocks or chunks, and as much
        again to unpack one; only gzip is unpacked in pieces, except behind a link or a user block.
        Beyond an eighth of `memory` (4 to 32 MiB), up to one unpacked array waits in TMPDIR, in at
        most half its free space. With less room, chunks are held whole or unpacked repeatedly.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    shard : str or (int, int), optional
        "K/N" or ``(K, N)``: do only the Kth of N parts, for job arrays. Each shard checks only
        its own files, so finish with `verify`. It needs a `destination` with %T.
    follow : bool, default False
        Keep up with a running simulation, or with its SST stream. It cannot go with `shard` or
        `dry_run`, nor for a stream with `monitor` or `circumference`.
    timeout : float, optional
        With `follow`: stop after this many seconds without a new iteration.
    until_timeout : bool, default False
        With `follow`: go on when the writer closes a BP series, as some do after every output.
    progress : callable, optional
        Called as ``progress(done, total)``, counting iterations. `total` is None if unknown.

    Returns
    -------
    Report
        What was written, left out and lost. Print it for a summary.

    Raises
    ------
    FileNotFoundError
        If there is no series at `source`.
    FileExistsError
        If files match `destination` already, and you gave neither `resume` nor `overwrite`.
    ValueError
        If `destination` cannot be the name of a copy, or the options contradict each other. Also if
        no mesh has an axis or a cell of `box`, or a value would overflow `dtype`.
    ImportError
        If `compress` needs what the installed openpmd-api lacks.
    VerificationError
        If a file that was read back differs from the source.
    AccessError
        If the system fails to read some iterations. Try again with ``resume=True``.
    OSError
        If the destination cannot be written, or has no room.

    Notes
    -----
    A `fraction` F keeps a particle if the SplitMix64 hash of its id lies in the lowest share F of
    all values. So those kept at 0.1 are among those kept at 0.2, but thinning a thinned copy draws
    anew. If ids are missing, or the first are mostly equal, the place in the array stands in.

    `weighting` is divided by F, and added if it is missing. Records marked `macroWeighted` are
    divided by F to their `weightingPower`, and become doubles if they were integers. Constants,
    patches and BeamPhysics' totals describe the copy's particles, but patches keep their bounds.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> source = "sample_data/ring_bp5_group/monitor.bp"
    >>> report = ops.convert(source, "thin/monitor_%06T.h5", every=10)
    >>> report.converted
    [1, 511, 1021]
    >>> report.complete  # a thinned copy does not replace its source
    False
    """
    given, name = given_view(source), path_of(source)
    place, kind = parse_destination(destination, name)
    budget = parse_size(memory)
    if budget < _LEAST_MEMORY:
        raise ArgumentError(
            f"memory={memory!r} is in bytes, and too small. Write it like '256 MB'."
        )
    particles = ParticleChoice.checked(where, fraction, species, convention)
    paths, fields = PathFilter.of(include, exclude), FieldChoice.checked(box, stride, dtype)
    target = Target(place, kind, paths, compress, budget, particles, fields=fields)
    if shard and isinstance(place, OneFile):
        raise ArgumentError(
            f"--shard cannot go with {destination}: one file has one writer. Use --workers, or a "
            "destination with %T."
        )
    helpers = Workers(workers, executor).checked()
    if follow and (shard or dry_run):
        raise ArgumentError("--follow cannot go with --shard or --dry-run.")
    if timeout is not None and not follow:
        raise ArgumentError("--timeout says how long to wait for a run, so it needs --follow.")
    if until_timeout and not follow:
        raise ArgumentError("--until-timeout needs --follow.")

    settings = Settings(
        verify, resume, overwrite, dry_run, parse_shard(shard), helpers, progress, follow
    )

    selection = Selection.checked(start, stop, every, None)
    if not (monitor is None or (isinstance(monitor, Integral) and monitor >= 0)):
        raise ArgumentError(f"monitor is a whole number from 0 up, not {monitor!r}.")

    def prepare(whole: View) -> View:
        view = private_view(whole, like=given)
        return view if circumference is None else replace(view, circumference=circumference)

    def select(whole: View) -> View:
        view = prepare(whole) if monitor is None else select_monitor(prepare(whole), monitor)
        return view.select(start=start, stop=stop, every=every)

    if follow and is_stream(name):
        if (monitor, circumference) != (None, None):
            raise ArgumentError(
                "--monitor and --circumference cannot go with a stream: an output may be gone "
                "before its monitor is known. Copy all of it, and give them when you read the copy."
            )
        report = copy_stream(StreamArrivals(name, TimeLimit(timeout), selection), target, settings)
    elif follow:
        if given is not None:
            given.index.require_current()
        report = Following(
            name, prepare, monitor, selection, target, settings, TimeLimit(timeout), until_timeout
        ).convert()
    elif given is not None:
        report = _copy(select(given), target, settings)
    else:
        with as_view(source, quiet=True) as whole:
            report = _copy(select(whole), target, settings)
    account_for_folder(report, name if given is None else given.opened_as or name)
    warn_of_loss(report, given)
    return report


def _copy(view: View, target: Target, settings: Settings) -> Report:
    with Job(view, target, settings) as job:
        job.prepare()
        if not settings.dry_run:
            job.copy_pending()
        return job.finish()


def private_view(whole: View, like: View | None) -> View:
    """The report names the problems, so this view collects its own, and quietly.

    It selects from `whole` what the caller's view `like` selects.
    """
    if like is None:
        return whole
    log = ProblemLog(like.path, like.log.strict, quiet=True)
    for kind, message, numbers in like.log.problems():  # the job will not come to these again
        if kind == "unreadable" and (unplaced := like.unplaced.intersection(numbers)):
            log.add(kind, message, *unplaced)
    return replace(like, index=whole.index, log=log)


def warn_of_loss(report: Report, given: View | None) -> None:
    """For callers who do not look at the report."""
    log = ProblemLog(report.source) if given is None else given.log
    log.announce(losses(report), "the report")
