import sys


def fizz(number: int) -> str:
    return "Fizz" * (number % 3 == 0) + "Buzz" * (number % 5 == 0) or str(number)


try:
    print(fizz(int(sys.argv[1])))
except (IndexError, ValueError):
    print("usage: main.py N", file=sys.stderr)
    sys.exit(2)
