import sys

from malt.cli import main

sys.exit(main())
