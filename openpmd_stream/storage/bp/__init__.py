"""What the BP5 and BP4 decoders share: folders, steps, blocks and compression.

It knows neither version's metadata. It may import the modules directly in storage, and sources.
"""
