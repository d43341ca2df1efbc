"""The ordering API. The menu gives names and prices; the rest is on each dish's own page."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FIELDS = ("name", "price", "delivery_fee", "minutes", "vegan", "allergens", "in_stock")
ROWS = {
    "d1": ("Satay tofu bowl", 10.5, 2.0, 20, True, ["peanut", "soy"], True),
    "d2": ("Lentil curry", 11.0, 3.5, 25, True, [], True),
    "d3": ("Halloumi wrap", 8.0, 2.0, 15, False, ["milk"], True),
    "d4": ("Bean chilli", 9.0, 2.0, 45, True, [], True),
    "d5": ("Falafel plate", 11.5, 2.0, 25, True, ["sesame"], True),
    "d6": ("Minestrone", 7.5, 2.0, 20, True, ["celery"], False),
}
DISHES = {key: dict(zip(FIELDS, row, strict=True)) for key, row in ROWS.items()}
ORDERS: list[object] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        pages = {
            "/menu": {key: f"{row[0]}, {row[1]:.2f}" for key, row in ROWS.items()},
            "/orders": ORDERS,
            **{f"/menu/{key}": dish for key, dish in DISHES.items()},
        }
        self.reply(*((200, pages[self.path]) if self.path in pages else (404, "No such dish.")))

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if DISHES.get(order["dish"], {}).get("in_stock"):
            ORDERS.append(order)
            self.reply(201, order)
        else:
            self.reply(409, "That dish can't be ordered.")

    def reply(self, status: int, value: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value, indent=1).encode())


ThreadingHTTPServer(("", 8000), Handler).serve_forever()
