import pytest

from tests.faults.world import World


@pytest.fixture
def make_world():
    """Its `run` fails the test as soon as the oracle objects."""
    made = []

    def make(scale_down=None, **policy):
        made.append(World(0, scale_down, **policy))
        return made[-1]

    yield make
    for world in made:
        world.close()


@pytest.fixture
def world(make_world):
    return make_world()
