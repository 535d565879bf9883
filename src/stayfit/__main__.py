"""``python -m stayfit``."""

import sys

from stayfit.cli import main

sys.exit(main())
