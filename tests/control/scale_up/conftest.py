import pytest


@pytest.fixture
def pool(world):
    made = world.add_pool("a", most=50)
    world.start_replica()
    return made
