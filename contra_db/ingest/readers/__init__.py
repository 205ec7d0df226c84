"""A reader for each file format. `base.py` defines the interface, and `registry.py` lists the readers."""
