import gc


def collect_as_a_daemon() -> None:
    """Turn the garbage collector on, but seldom: each loop makes many objects, and nearly all die by their counts."""
    gc.collect()
    gc.set_threshold(200_000, 10, 10)
    gc.enable()
