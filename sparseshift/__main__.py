"""``python -m sparseshift``."""

import sys

from sparseshift.cli import main

if __name__ == "__main__":
    sys.exit(main())
