import sys

from tfp_dprl.cli import main

if __name__ == "__main__":
    sys.exit(main())
