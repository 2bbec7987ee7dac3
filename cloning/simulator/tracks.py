"""Looks up tracks by name. A snapshot test freezes them, so that scores stay comparable between versions."""

import re
from dataclasses import replace
from functools import lru_cache

from cloning.errors import CloningError
from cloning.simulator.named_tracks import TRACK_BUILDERS
from cloning.simulator.random_tracks import generate_random_track
from cloning.simulator.track_spec import Track


@lru_cache(maxsize=16)
def make_track(name: str, dusk: bool = False, fog: bool = False) -> Track:
    """Return the track `name`: `lake`, `hills`, `switchbacks` or `random:SEED`."""
    seed_match = re.fullmatch(r"random:([0-9]{1,20})", name)
    if seed_match:
        track = generate_random_track(int(seed_match[1]))
    elif name in TRACK_BUILDERS:
        track = TRACK_BUILDERS[name]()
    else:
        raise CloningError(
            f"unknown track {name!r}; choose {', '.join(TRACK_BUILDERS)} or random:SEED, such as random:7"
        )
    return resolve_track(track, dusk, fog)


def resolve_track(track: str | Track, dusk: bool = False, fog: bool = False) -> Track:
    """Return `track`, which is a `Track` or a name, with `dusk` and `fog` applied."""
    if isinstance(track, str):
        return make_track(track, dusk, fog)
    if dusk:
        track = replace(track, lighting=track.lighting.with_dusk())
    if fog:
        track = replace(track, lighting=track.lighting.with_fog())
    return track


def is_track_name(name: str) -> bool:
    return name in TRACK_BUILDERS or name.startswith("random:")
