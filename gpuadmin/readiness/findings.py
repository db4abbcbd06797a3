from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    problem: str
    fix: str
    # False for advice: hand-overs work without it.
    blocks: bool = True


def size(size_bytes: int) -> str:
    return f"{size_bytes / 1024**3:g} GiB" if size_bytes >= 1024**3 else f"{size_bytes / 1024**2:g} MiB"
