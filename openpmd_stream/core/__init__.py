"""What a user reads through: views of a series, iterations, groups and components.

Every read begins at `Loader.find`. It may import index and the packages below that.
"""
