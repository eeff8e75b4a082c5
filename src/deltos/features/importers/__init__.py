"""Importing what other programs remember.

A reader turns its source's files into `items`, with the help of `reading` and `archives`. `plan`
collects and checks the items, `writer` applies them through `peers` and `dedup`, and `report`
describes the result.
"""
