"""How much of a download to read at a time."""

SMALLEST_CHUNK, LARGEST_CHUNK = 2**18, 2**21
# For one chunk of each download. About three times as much is in memory.
SHARED_BYTES = 3 * LARGEST_CHUNK
QUICK_SECONDS = 0.25


def next_chunk_size(size: int, seconds: float, downloads: int) -> int:
    """Takes the last chunk's size and time, and how many downloads are open.

    Each chunk costs the interpreter a fixed time, so a quick source gets large ones. A slow one gets
    small ones, since its upload and its progress bar stand still until a chunk is full.
    """
    wanted = min(size * 2 if seconds < QUICK_SECONDS else size // 2, LARGEST_CHUNK, SHARED_BYTES // downloads)
    # Whole TLS records and pages cost the receiver less.
    return max(wanted - wanted % SMALLEST_CHUNK, SMALLEST_CHUNK)
