"""The places that a `Url` can lead to: HTTP, the rest of fsspec's protocols, and tar archives.

`addresses.parse` chooses one. It may import the other modules of sources.
"""
