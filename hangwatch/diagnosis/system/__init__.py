"""Follows a finding about one job through the other programs of its command.

Each job, and each process that is no rank, has a wait graph of its own. Requests join them.
"""
