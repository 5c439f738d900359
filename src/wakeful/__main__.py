"""`python -m wakeful` is the `wakeful` command."""

import sys

from wakeful.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
