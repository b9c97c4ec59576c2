"""The shop in Flask, with `logging`. `opentelemetry-instrument` does all the instrumenting."""

import logging
import sys
import threading

import requests
from flask import Flask, request
from opentelemetry import trace
from werkzeug.serving import make_server

app = Flask(__name__)
tracer = trace.get_tracer("shop")
log = logging.getLogger("shop")
log.setLevel(logging.DEBUG)

DISCOUNTS = {"basic": 0}


class PaymentError(Exception):
    pass


@app.get("/orders/<int:id>")
def order(id):
    log.debug("cache missed")
    log.info("order %d served", id, extra={"order": {"id": id}})
    return "ok"


@app.get("/stock/<int:id>")
def stock(id):
    log.warning("item %d is out of stock", id)
    return "none", 404


@app.post("/checkout")
def checkout():
    log.error("upstream connection was refused")
    return "failed", 500


@app.post("/pay/<id>")
@tracer.start_as_current_span("pay")
def pay(id):
    return charge(id)


@tracer.start_as_current_span("charge")
def charge(card):
    raise PaymentError(f"card {card} was declined")


@app.post("/refund/<id>")
def refund(id):
    raise PaymentError(f"refund for {id} is too late")


@app.get("/tiers/<id>")
def tier(id):
    return str(DISCOUNTS[id])


@app.get("/relay")
def relay():
    url = f"http://127.0.0.1:{int(request.args['port'])}/{request.args['path']}"
    answer = requests.request(request.args["method"], url, timeout=30)
    return "relayed", 200 if answer.ok else 502


def main():
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever).start()
    log.info("shop opened")
    print(f"listening on {server.port}", flush=True)
    sys.stdin.read()
    server.shutdown()


if __name__ == "__main__":
    main()
