"""HDF5 files of every kind that our decoder takes, and a run that h5py writes. Also a script."""

import json
import os
import subprocess
import sys
import time

import h5py
import numpy as np

# By the superblock's version. The first has no checksums, and the last has new chunk indexes.
DIALECTS = {0: "earliest", 2: "v108", 3: "latest"}
NUMBERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?"]
NUMBERS += ["g", "G"] if np.finfo(np.longdouble).nmant == 63 else []
ROOT = {
    "openPMD": "1.1.0", "basePath": "/data/%T/", "meshesPath": "meshes/", "author": "nobody",
    "particlesPath": "particles/", "iterationEncoding": "groupBased", "software": "made up",
    "iterationFormat": "/data/%T/", "date": "2026-01-02 03:04:05 +0000", "comment": "a test",
}  # fmt: skip
COMPONENTS = ["position/x", "position/y", "position/z", "momentum/x", "weighting"]


def create(path, superblock, **options):
    return h5py.File(path, "w", libver=(DIALECTS[superblock], "latest"), **options)


def _values(dice, shape, code):
    random = np.random.default_rng(dice.randrange(2**32))
    values = random.uniform(0, 100, shape) * (1 + 1j if np.dtype(code).kind == "c" else 1)
    return np.asarray(values > 50 if code == "?" else values).astype(code)


def _add_attributes(node, dice):
    for k in range(dice.choice([0, 1, 3, 9, 40, 400])):
        name, kind = dice.choice(["a", "größe", "n" * 70]) + str(k), dice.random()
        if kind < 0.6:
            shape = dice.choice([(), (), (1,), (7,), (2, 3), (0,), (600,) if k < 3 else ()])
            node.attrs[name] = _values(dice, shape, dice.choice(NUMBERS))
        else:
            node.attrs[name] = dice.choice([
                "", "text", "größe " * 30, ["x", "", "z"], np.bytes_("fixed"), np.bytes_(b"\xff"),
                np.array([b"a", b"bcd"]), np.array([[b"a", b"b"], [b"c", b"d"]]), h5py.Empty("f8"),
            ])  # fmt: skip


def _add_dataset(group, name, dice, superblock):
    shape = dice.choice([(), (0,), (1,), (50,), (3000,), (3, 0), (7, 9), (5, 6, 7), (2, 3, 2, 4)])
    values, options, kind = _values(dice, shape, dice.choice(NUMBERS)), {}, dice.random()
    if kind < 0.6 and values.size and shape and superblock < 3:
        options["chunks"] = tuple(dice.choice([dice.randint(1, min(n, 9)), n]) for n in shape)
        options["maxshape"] = dice.choice([None, (None,) * len(shape)])
        options |= dice.choice([{}, {}, {"compression": "gzip"}, {"shuffle": True}])
        options |= dice.choice([{}, {}, {}, {"shuffle": True}])
    elif kind < 0.75 and 0 < values.nbytes < 4000:
        options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options["dcpl"].set_layout(h5py.h5d.COMPACT)
    return group.create_dataset(name, data=values, track_times=dice.random() < 0.5, **options)


def _fill(group, dice, superblock, depth):
    _add_attributes(group, dice)
    for k in range(dice.choice([[2, 4], [0, 3, 12], [0, 2]][depth])):
        if depth < 2 and dice.random() < 0.4:
            child = group.create_group(f"g{k}é", track_order=dice.random() < 0.3)
            _fill(child, dice, superblock, depth + 1)
        else:
            _add_attributes(_add_dataset(group, f"d{k}", dice, superblock), dice)


def write_random(path, dice, superblock):
    with create(path, superblock) as file:
        _fill(file, dice, superblock, 0)
        crowd = file.create_group("crowd")
        for k in range(dice.choice([0, 9, 300])):
            crowd.create_group(str(7 * k))
        for name in dice.sample(sorted(crowd), len(crowd) // 5):
            del crowd[name]
    return path


def number_of(step):
    return 5 + 10 * step


def expected(step, component, count):
    return np.arange(count) + 1000.0 * step + COMPONENTS.index(component) / 8


def add_iteration(file, step, count, chunk=16, **options):
    iteration = file.require_group(f"data/{number_of(step)}")
    iteration.attrs.update(time=step / 2, dt=1.0, timeUnitSI=1.0)
    beam = iteration.create_group("particles/beam")
    beam.attrs.update({f"sig_{k}": step + k / 16 for k in range(12)})
    for name in COMPONENTS:
        values = expected(step, name, count)
        beam.create_dataset(name, data=values, chunks=chunk and (chunk,), **options)
        beam[name].attrs["unitSI"] = 1.0
    for record in "position", "momentum", "weighting":
        beam[record].attrs.update(unitDimension=np.zeros(7), timeOffset=0.0)


def begin(path, superblock, encoding="groupBased", cache_bytes=None):
    file = create(path, superblock)
    if cache_bytes:  # so that a short run behaves as a long one does
        config = file.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = cache_bytes
        file.id.set_mdc_config(config)
    texts = ROOT | {"iterationEncoding": encoding}
    file.attrs.update({name: np.bytes_(text) for name, text in texts.items()})
    file.attrs["openPMDextension"] = np.uint32(0)
    return file


def write_run(path, superblock, steps=12, count=40, falling=False, **options):
    """File-based if the name has %T. A beam that is `falling` loses a particle in each step."""
    name = str(path)
    for step in range(steps):
        if "%T" in name or not step:
            encoding = "fileBased" if "%T" in name else "groupBased"
            file = begin(name.replace("%T", str(number_of(step))), superblock, encoding)
        add_iteration(file, step, count - step * falling, **options)
        if "%T" in name or step == steps - 1:
            file.close()
    return path


def check(iteration, count=40):
    """Gives its step, whatever its number is."""
    step, beam = round(2 * iteration.attrs["time"]), iteration.particles["beam"]
    assert [beam.attrs[f"sig_{k}"] for k in range(12)] == [step + k / 16 for k in range(12)]
    assert sorted(beam.components()) == sorted(COMPONENTS)
    for name in COMPONENTS:
        assert np.array_equal(beam[name][...], expected(step, name, count))
    return step


class Writer:
    """A run in a process of its own, which does what it is told and then waits."""

    def __init__(self, path, superblock, **options):
        words = [sys.executable, __file__, str(path), str(superblock), json.dumps(options)]
        self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = self._process.pid

    def do(self, *orders):
        """Each is a number of steps to write, or a line of Python about `file`."""
        for order in orders:
            self._process.stdin.write(f"{order}\n".encode())
            self._process.stdin.flush()
            assert self._process.stdout.readline()
        return self

    def kill(self):
        self._process.kill()
        self._process.communicate()


def _serve(path, superblock, count=40, cache_bytes=128 << 10, **options):
    file, step, kept = begin(path, int(superblock), cache_bytes=cache_bytes), 0, []
    for order in sys.stdin:
        if order.strip().isdigit():
            for step in range(step, step + int(order)):  # noqa: B020
                add_iteration(file, step, count, **options)
            step += 1
        else:
            exec(order, {"file": file, "np": np, "kept": kept, "time": time, "h5py": h5py})
        print(flush=True)
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:3], **json.loads(sys.argv[3]))
