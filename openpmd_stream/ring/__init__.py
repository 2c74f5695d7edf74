"""All that knows how ImpactX's outputs map to turns and monitors.

It works from attributes alone, and reads no particle. It may import core and the packages below
that.
"""
