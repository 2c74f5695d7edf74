"""Which iterations a series has, and where each lies.

It goes from what a user typed to a catalog, and from a catalog to the recipe for one iteration. It
may import standard and the packages below that.
"""
