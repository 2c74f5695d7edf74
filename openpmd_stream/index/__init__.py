"""Which iterations a series has, and where each lies.

It goes from what a user typed to an index, and from an index to the reference for one iteration. It
may import standard and the packages below that.
"""
