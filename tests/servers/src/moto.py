"""Serves moto's DynamoDB on loopback, one request at a time, since its conditional writes are not atomic by themselves.

A POST to /plan lists what becomes of the next requests, and is answered with how many of the last plan were left.
"""

import json
import logging
import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import run_simple
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

moto = Client(create_backend_app("dynamodb"))
lock = threading.Lock()
plan: list[str] = []


def reply(status: int, body: object) -> Response:
    return Response(json.dumps(body), status, content_type="application/x-amz-json-1.0")


def call(request: Request, body: object, operation: str = "") -> Response:
    headers = {name: value for name, value in request.headers if name not in ("Content-Length", "Host")}
    if operation:
        headers["X-Amz-Target"] = f"DynamoDB_20120810.{operation}"
    answer = moto.post("/", base_url="https://dynamodb.us-east-1.amazonaws.com", headers=headers, data=json.dumps(body))
    return Response(answer.get_data(), answer.status_code, content_type="application/x-amz-json-1.0")


def answer(request: Request, body: dict, fault: str) -> Response:
    if fault == "pass":
        return call(request, body)
    if fault == "throttle":
        return reply(400, {"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException", "message": "slow down"})
    if fault == "halve":
        [(table, wanted)] = body["RequestItems"].items()
        left, wanted["Keys"] = wanted["Keys"][1::2], wanted["Keys"][::2]
        return reply(200, json.loads(call(request, body).get_data()) | {"UnprocessedKeys": {table: {"Keys": left}}})
    if fault in ("lose", "lose and delete"):
        call(request, body)
    if fault == "lose and delete":
        call(request, {"TableName": body["TableName"], "Key": {"key": body["Item"]["key"]}}, "DeleteItem")
    return reply(500, {"__type": "com.amazonaws.dynamodb.v20120810#InternalServerError", "message": fault})


@Request.application
def serve(request: Request) -> Response:
    data = request.get_data()
    with lock:
        if request.path == "/plan":
            left, plan[:] = len(plan), filter(None, data.decode().split(","))
            return reply(200, left)
        return answer(request, json.loads(data), plan.pop(0) if plan else "pass")


logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(sys.argv[1]), serve, threaded=True)
