"""The two tokens: from the environment, or else made once and kept in the service's folder."""

import os
import re
import secrets
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.embedded_redis import write_private
from tinywatch.pipeline.service.folder import service_folder

Role: TypeAlias = Literal["operator", "viewer"]
VARIABLES = {False: "TINYWATCH_TOKEN", True: "TINYWATCH_READ_TOKEN"}


def read_token(*, read_only: bool, renew: bool = False) -> str:
    variable = VARIABLES[read_only]
    if given := os.environ.get(variable, "").strip():
        if renew:
            raise UsageError(f"the token is that in {variable}: change it there")
        if not re.fullmatch("[!-~]+", given):
            raise UsageError(f"{variable} must be ASCII, without spaces")
        return given
    path = service_folder() / ("read-token" if read_only else "token")
    try:
        if renew or not (path.exists() and path.read_text().strip()):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_private(path, secrets.token_hex(24) + "\n")
        return path.read_text().strip()
    except OSError as error:
        raise TinywatchError(
            f"cannot keep a token in {path}: {error.strerror}; set {variable}"
        ) from None


@dataclass(frozen=True)
class Tokens:
    operator: str = field(repr=False)
    viewer: str = field(repr=False)

    @classmethod
    def read(cls) -> Self:
        tokens = cls(read_token(read_only=False), read_token(read_only=True))
        if tokens.operator == tokens.viewer:
            raise UsageError(f"{' and '.join(VARIABLES.values())} must differ")
        return tokens

    @property
    def fragment(self) -> str:
        """For the printed address. Browsers never send it. A token that was given stays unsaid."""
        return "" if os.environ.get(VARIABLES[False], "").strip() else f"#token={self.operator}"

    def role_of(self, authorization: str) -> Role | None:
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode() if scheme.lower() == "bearer" else b""
        if secrets.compare_digest(given, self.operator.encode()):
            return "operator"
        return "viewer" if secrets.compare_digest(given, self.viewer.encode()) else None
