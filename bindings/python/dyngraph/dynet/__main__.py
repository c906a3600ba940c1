"""Runs a DyNet program, unchanged, on dyngraph."""

import os
import runpy
import sys

from . import install

if len(sys.argv) < 2:
    sys.exit("usage: python -m dyngraph.dynet PROGRAM.py [ARGUMENT...]")
install()
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
