"""One type for each concept. The same types cross the network and are stored in bundles.

So a field is never renamed or removed, and a new one has a default: stored bundles have to open.
Times are ages in seconds on one host's monotonic clock: two hosts' clocks are never compared.
"""
