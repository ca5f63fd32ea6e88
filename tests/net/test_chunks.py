from hypothesis import given
from hypothesis import strategies as st

from webhook.net.chunks import LARGEST_CHUNK, SHARED_BYTES, SMALLEST_CHUNK, next_chunk_size


def settled(size, bytes_per_second, downloads):
    for _ in range(5):
        size = next_chunk_size(size, size / bytes_per_second, downloads)
    return size


def test_one_images_layers_get_the_largest_chunks_from_a_quick_source():
    assert settled(SMALLEST_CHUNK, 10**8, downloads=3) == LARGEST_CHUNK


def test_a_source_that_slows_down_gets_the_smallest():
    assert settled(LARGEST_CHUNK, 10**5, downloads=1) == SMALLEST_CHUNK


@given(st.integers(SMALLEST_CHUNK, LARGEST_CHUNK), st.floats(0, 600), st.integers(1, 24))
def test_downloads_share_a_fixed_amount_of_memory(size, seconds, downloads):
    assert SMALLEST_CHUNK <= next_chunk_size(size, seconds, downloads) <= SHARED_BYTES / downloads
