"""The product under test."""

import sys

MODES = {"--sum": sum, "--max": max, "--count": len}

if sys.argv[1] not in MODES:
    sys.exit(f"tally: unknown option {sys.argv[1]}")
print(MODES[sys.argv[1]]([int(line) for line in sys.stdin]))
