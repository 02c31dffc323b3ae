import sys

from peers.compare import main

if __name__ == "__main__":
    sys.exit(main())
