"""As offline_client.py, with a stand-in that takes only a subscription's current token.

It also plays the token endpoint, where each refresh token works once. The login starts at the
generation in STAND_IN_GENERATION, and its access token is revoked after the first tool call.
REPORT also gets the last generation, and the requests that were refused or unknown.
"""

import base64
import io
import json
import os
import sys
import time
from typing import Any

import offline_client
from offline_client import Model, report

ACCOUNT = "account-7"
ROUTING = {
    "id": ACCOUNT,
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}

report.update(generation=int(os.environ["STAND_IN_GENERATION"]), refused=[], revoked=-1)


def token(kind: str, claims: dict[str, Any]) -> str:
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.real-token-{kind}-{report['generation']}"


class Subscription(Model):
    def answer(self, status: int, body: dict[str, Any]) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def is_admitted(self) -> bool:
        given, now = self.headers.get("Authorization", ""), report["generation"]
        has_account = "backend-api" not in self.path or (
            self.headers.get("ChatGPT-Account-ID") == ACCOUNT
        )
        if (
            given.endswith(f"-access-{now}")
            and report["revoked"] != now
            and has_account
        ):
            return True
        report["refused"].append(self.path)
        self.answer(401, {"error": {"message": f"{given} is not valid"}})
        return False

    def renew(self, asked: dict[str, Any]) -> None:
        if asked["refresh_token"] != f"real-token-refresh-{report['generation']}":
            self.answer(400, {"error": "invalid_grant"})
            return
        report["generation"] += 1
        report["client"] = asked["client_id"]
        account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT}
        tokens = {
            "access_token": token("access", {"exp": int(time.time()) + 3600}),
            "id_token": token("id", {"https://api.openai.com/auth": account}),
            "refresh_token": f"real-token-refresh-{report['generation']}",
            "expires_in": 3600,
        }
        self.answer(200, tokens)

    def do_GET(self) -> None:
        if not self.is_admitted():
            return
        if self.path.endswith("/accounts/check"):
            self.answer(200, {"accounts": [ROUTING], "default_account_id": ACCOUNT})
        elif self.headers.get("Upgrade"):
            self.protocol_version = "HTTP/1.1"
            self.answer(426, {})
        else:
            self.answer(200, {"models": []})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/oauth/token"):
            self.renew(json.loads(body))
        elif self.is_admitted():
            self.rfile = io.BytesIO(body)
            self.path = self.path.replace("/backend-api/codex", "/v1")
            super().do_POST()
            if offline_client.calls and report["tools"] and report["revoked"] < 0:
                report["revoked"] = report["generation"]


if __name__ == "__main__":
    sys.exit(offline_client.main(Subscription))
