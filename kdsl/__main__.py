"""`python -m kdsl` is the `kdsl` command."""

import sys

from kdsl.tools.command import main

sys.exit(main())
