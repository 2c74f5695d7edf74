"""SST streams. One is no store, since its steps pass by once.

`relay` is the process that holds ADIOS2's engine, `connection` speaks to it, and `step` shows what
it has received as attributes and arrays.
"""
