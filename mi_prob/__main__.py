import sys

from mi_prob.cli import run

if __name__ == "__main__":
    sys.exit(run())
