"""One type for each concept. The same types cross the network and are stored in bundles.

So a field is never renamed or removed, and a new one has a default. Times are ages in seconds,
measured on one host's monotonic clock: the clocks of two hosts are never compared.
"""
