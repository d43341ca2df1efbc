import sys

with open(sys.argv[1]) as file:
    print(len(file.readlines()), "rows")
