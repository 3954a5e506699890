"""Where the checkout keeps what the tests use."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


def drainlock_binary() -> Path:
    """The binary under test: DRAINLOCK_BINARY, else the debug build."""
    binary = Path(os.environ.get("DRAINLOCK_BINARY") or ROOT / "target/debug/drainlock").resolve()
    if not binary.is_file():
        raise FileNotFoundError(f"{binary} is missing: run `cargo build`, or set DRAINLOCK_BINARY")
    return binary


def crate_version() -> str:
    [version] = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)
    return str(version)
