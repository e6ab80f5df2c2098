"""python -m neuralforge runs the neuralforge command."""

from ._tools import main

main()
