"""`python -m server` is `rejoinder serve`."""

import sys

from server.commands import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
