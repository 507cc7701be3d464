import sys

from mi_prob.cli import main

if __name__ == "__main__":
    sys.exit(main())
