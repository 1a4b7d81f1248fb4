"""How often bad lessons lead to more bad lessons: Anti-Persistence's q, alpha and eta."""

from collections import defaultdict

from seasoned.core.records import Record
from seasoned.experience.entries import item_of, labelled
from seasoned.storage.vectors.base import Store, newest_entries

_NEWEST = 10_000
_FEWEST_SHOWINGS = 3
_FLAGGED_BELOW = 0.05


class Reproduction(Record):
    """A share is None where it is a share of nothing."""

    flagged: int
    """Lessons shown 3 times or more, whose episodes succeed 5 points less often than the rest."""
    q: float
    """Of scored episodes, the share that was shown a flagged lesson."""
    eta: float | None
    """Of those, the share from which a lesson was admitted."""
    alpha: float | None
    """Of those in turn, the share whose lesson is flagged too."""


async def reproduction(store: Store, namespace: str) -> Reproduction | None:
    """Over the newest episodes. None if no lesson was ever stored."""
    if not (lessons := await newest_entries(store, namespace, ["lesson"], _NEWEST)):
        return None
    episodes = await newest_entries(store, namespace, ["episode"], _NEWEST)
    scored = [each for each in episodes if "succeeded" in each.labels or "failed" in each.labels]
    successes = {each.id for each in scored if "succeeded" in each.labels}
    audiences: dict[str, set[str]] = defaultdict(set)
    for episode in scored:
        for id in labelled(episode, "shown"):
            audiences[id].add(episode.id)

    def is_flagged(audience: set[str]) -> bool:
        if len(audience) < _FEWEST_SHOWINGS or not (others := len(scored) - len(audience)):
            return False
        theirs = len(audience & successes)
        gap = (len(successes) - theirs) / others - theirs / len(audience)
        return round(gap, 9) >= _FLAGGED_BELOW

    flagged = [lesson for lesson in lessons if is_flagged(audiences[lesson.id])]
    exposed = {id for lesson in flagged for id in audiences[lesson.id]}
    # The first parent wrote the lesson. Later ones only produced duplicates that were merged.
    taught, infected = (
        exposed.intersection(id for lesson in group for id in item_of(lesson).parents[:1])
        for group in (lessons, flagged)
    )
    return Reproduction(
        flagged=len(flagged),
        q=len(exposed) / len(scored) if scored else 0.0,
        eta=len(taught) / len(exposed) if exposed else None,
        alpha=len(infected) / len(taught) if taught else None,
    )
