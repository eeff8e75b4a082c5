"""Importing what other programs remember.

A module for each source turns its files into items, with the help of `reading`. `plan` collects
and checks the items, `writer` applies them through `peers` and `dedup`, and `report` describes
the result.
"""
