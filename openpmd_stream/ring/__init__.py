"""How a ring's outputs map to turns and monitors.

`finding` works out the ring, `turns` places an output in it, and `selecting` goes from turns and
monitors to iteration numbers. It works from attributes alone, and reads no particle. It may import
core and the packages below that.
"""
