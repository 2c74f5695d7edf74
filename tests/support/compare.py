"""What openpmd-api reads, and what we read, in one form."""

import numpy as np

import openpmd_stream as ops


def _api_values(series, component):
    if 0 in component.shape:
        return np.empty(component.shape, component.dtype)
    values = component.load_chunk()
    series.flush()
    if not component.constant and values.dtype.kind == "f":
        written = np.zeros(values.shape, bool)
        for block in component.available_chunks():
            written[
                tuple(slice(a, a + n) for a, n in zip(block.offset, block.extent, strict=True))
            ] = True
        values[~written] = np.nan
    return values


def read_with_api(path):
    """{iteration: (attributes by node, arrays by path)}"""
    import openpmd_api as io

    series, found = io.Series(str(path), io.Access.read_only), {}
    for index, iteration in series.iterations.items():
        iteration.open()
        nodes, arrays = {"": iteration}, {}
        records = {f"meshes/{name}": mesh for name, mesh in iteration.meshes.items()}
        for name, species in iteration.particles.items():
            nodes[f"particles/{name}"] = species
            records |= {f"particles/{name}/{key}": record for key, record in species.items()}
        for path, record in records.items():
            nodes[path] = record
            for axis, component in record.items():
                where = path if record.scalar else f"{path}/{axis}"
                nodes[where], arrays[where] = component, _api_values(series, component)
        attrs = {
            p: {name: node.get_attribute(name) for name in node.attributes}
            for p, node in nodes.items()
        }
        found[index] = attrs, arrays
    series.close()
    return found


def assert_equal_arrays(got, want, label=""):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    np.testing.assert_array_equal(got, want, err_msg=str(label))


def each_iteration(series, indices):
    """A plain loop, which must yield exactly these iterations."""
    yielded = []
    for iteration in series:
        yielded.append(iteration.index)
        yield iteration
    assert yielded == sorted(indices), f"the loop yielded {yielded}"


def fresh_components(series, arrays):
    """For {iteration: {path: values}}: each component, found before its iteration is loaded.

    That takes a shortcut which `series[n]`, `components()`, `attrs` and `strict=True` all bypass.
    Finding a constant loads the iteration too, so each path gets a loop of its own.
    """
    paths = {path for of_iteration in arrays.values() for path in of_iteration}
    assert paths
    for path in sorted(paths):
        for iteration in each_iteration(series, arrays):
            wanted = arrays[iteration.index]
            if path in wanted:
                yield iteration[path], wanted[path]


def assert_matches_by_path(series, arrays):
    for component, values in fresh_components(series, arrays):
        assert (component.dtype, component.shape) == (values.dtype, values.shape), component.path
        assert_equal_arrays(component[...], values, component.path)


def assert_matches_api(series, path, attributes=True, by_path=True):
    reference = read_with_api(path)
    is_variable_based = "variable" in (series.encoding, ops.open(path).encoding)
    assert series.indices == sorted(reference)
    if by_path:
        assert_matches_by_path(series, {index: arrays for index, (_, arrays) in reference.items()})
    for index in reversed(series.indices):
        iteration, (attrs, arrays) = series[index], reference[index]
        components = {k: v for k, v in iteration.components().items() if "particlePatches" not in k}
        assert components.keys() == arrays.keys()
        for name, values in arrays.items():
            assert_equal_arrays(components[name][...], values, (index, name))
        for node, wanted in attrs.items() if attributes else ():
            got = iteration[node].attrs
            # openpmd-api shows the stale value and shape of what was once a constant, and
            # its own note of the iteration number.
            stale = {"value", "shape", "snapshot"} if is_variable_based else set()
            assert got.keys() - stale == wanted.keys() - stale, (index, node)
            for name in wanted.keys() - stale:
                np.testing.assert_array_equal(
                    np.ravel(got[name]), np.ravel(wanted[name]), err_msg=name
                )


def everything(iteration):
    """Each attribute with its type, and each array, as text and bytes."""
    found, groups = {}, [iteration]
    while groups:
        node = groups.pop()
        for name, value in node.attrs.items():
            found[node.path, name] = type(value), getattr(value, "dtype", None), repr(value)
        if hasattr(node, "dtype"):
            values = node[...]
            exact = repr(values.tolist()) if values.dtype.char == "g" else values.tobytes()
            found[node.path] = node.dtype, node.shape, exact
        else:
            groups += node.values()
    return found


def assert_same_series(copy, source):
    assert copy.indices == source.indices
    for iteration in source:
        assert everything(copy[iteration.index]) == everything(iteration)
    for name in source.attrs.keys() - {"iterationEncoding", "iterationFormat", "basePath"}:
        assert repr(copy.attrs[name]) == repr(source.attrs[name])
