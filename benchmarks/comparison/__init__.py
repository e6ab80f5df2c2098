"""The parts of compare.py. Only peers.py, warm.py and session.py need PyTorch."""
