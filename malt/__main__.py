import sys

from malt.tools.cli import main

sys.exit(main())
