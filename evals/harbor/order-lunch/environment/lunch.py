#!/usr/bin/env python3
"""usage: lunch menu | lunch dish ID | lunch order ID NAME | lunch orders"""

import json
import sys
from urllib.error import HTTPError
from urllib.request import urlopen


def call(path: str, body: object = None) -> None:
    data = None if body is None else json.dumps(body).encode()
    try:
        print(urlopen(f"http://kitchen:8000/{path}", data).read().decode())
    except HTTPError as error:
        sys.exit(error.read().decode())


match sys.argv[1:]:
    case ["menu" | "orders" as path]:
        call(path)
    case ["dish", dish]:
        call(f"menu/{dish}")
    case ["order", dish, name]:
        call("orders", {"dish": dish, "for": name})
    case _:
        sys.exit(__doc__)
