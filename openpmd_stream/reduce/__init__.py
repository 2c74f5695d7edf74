"""One pass over a series, with workers, progress and the handling of damage.

An analysis is a `Reducer` that `run` takes through the iterations. Tables of attributes are one. It
may import ring and the packages below that.
"""
