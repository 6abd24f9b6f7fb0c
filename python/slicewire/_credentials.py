"""How a client proves who it is, and whom it trusts."""

import os
from dataclasses import dataclass, field

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(repr=False)
    tls_ca: File | None
    tls_cert: File | None
    tls_key: File | None

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}
