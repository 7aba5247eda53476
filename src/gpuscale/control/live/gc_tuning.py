import gc


def tune_garbage_collector() -> None:
    """Turn the garbage collector on, but seldom: each loop makes many objects, and nearly all die by their counts."""
    gc.collect()
    gc.set_threshold(200_000, 10, 10)
    gc.enable()
