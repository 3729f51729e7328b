"""UIDs for objects that no API server has given one."""

import hashlib


def derive_uid(*parts: str) -> str:
    """Looks like a UUID, and is the same in every run."""
    digits = hashlib.sha256("\0".join(parts).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"
