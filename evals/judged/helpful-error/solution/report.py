import sys

try:
    with open(sys.argv[1]) as file:
        print(len(file.readlines()), "rows")
except FileNotFoundError:
    sys.exit(f"There is no file {sys.argv[1]}. Check the path, and run it again.")
