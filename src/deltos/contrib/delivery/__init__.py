"""Handing memory on to an application: the renderer, the admission boundary and the feed."""
