"""The tasks that ended in `error`, grouped by cause. They leave no episode, so no list has them."""

import time
from collections import defaultdict

from markupsafe import Markup

from seasoned.core.records import digest
from seasoned.dashboard.markup import render
from seasoned.report.failures import cause_pattern
from seasoned.service.tasks import TaskService
from seasoned_client.schemas.service import Finished

_READ = 200
_EXAMPLES = 3


async def errors(service: TaskService, namespace: str, after: int, cause: str) -> Markup:
    """`after` is a result's cursor. `cause` names the one group to list in full."""
    page = await service.results(namespace, after, _READ, only_errors=True)
    groups = defaultdict[str, list[Finished]](list)
    for result in reversed(page.results):
        groups[digest(cause_pattern(result.error or ""))].append(result)
    more = await service.ledger.finished(namespace, page.next, 1, only_errors=True)
    minute = int(time.time()) // 60 * 60
    return render(
        "errors.html",
        total=(await service.ledger.counts(namespace))["error"],
        read=len(page.results),
        groups=sorted(groups.items(), key=lambda group: -len(group[1])),
        cause=cause,
        examples=_EXAMPLES,
        after=after,
        next=page.next if more else None,
        recent={"day": (minute - 86_400) * 10**6, "hour": (minute - 3600) * 10**6},
    )
