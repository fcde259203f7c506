"""``python -m sb3_hybrid`` is the ``sb3-hybrid`` command."""

import sys

from sb3_hybrid_cli import main

if __name__ == "__main__":
    sys.exit(main())
