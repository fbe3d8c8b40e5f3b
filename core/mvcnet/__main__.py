"""`python -m mvcnet`, as torchrun starts it."""

import sys

from mvcnet.cli import main

if __name__ == "__main__":
    sys.exit(main())
