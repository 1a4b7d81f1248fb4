"""The cascade's figures: who answered, how well they agreed, and what that saved."""

import time
from collections.abc import Mapping

from seasoned.core.documents import Prices, Promise
from seasoned.core.records import Role, Usage
from seasoned.experience.cascade.books import Books, Totals
from seasoned.experience.cascade.tiers import EXECUTOR
from seasoned.models.metering import since
from seasoned.stats.cascade.trust import Cause
from seasoned.storage.ledger.base import KeyValue
from seasoned.storage.view import View
from seasoned_client.schemas.cascade import CascadeFigures, Saved, ServedAgreement

_ALERT_SECONDS = 86_400
"""An agent that has sent nothing for this long raises no alert."""
_LEARNING: tuple[Role, ...] = ("student", "summarizer", "parammem")
_CAUSES: dict[Cause, str] = {
    "disagreement": "its answers have begun to disagree with the executor's",
    "new answer": "the executor gives an answer that it has not learned",
    "new executor": "the executor or its prompt has changed",
    "unfamiliar": "it is sure of far fewer tasks than it was, as when the traffic drifts",
    "failed audits": "the executor's calls are failing, so it cannot be audited",
}


async def cascade_figures(
    ledger: KeyValue, namespace: str, promise: Promise | None, prices: Prices
) -> CascadeFigures | None:
    if promise is None:
        return None
    totals, _ = await Books(ledger, namespace, promise).read()
    budget, tasks = totals.budget, sum(totals.answered.values())
    used = since(await ledger.charge(namespace, {}), totals.opening_usage) if tasks else {}
    skipped = tasks - totals.answered.get(EXECUTOR, 0)
    return CascadeFigures(
        target=promise.target,
        shadow=promise.shadow,
        tasks=tasks,
        share=skipped / max(tasks, 1),
        recent_share=totals.recent_share,
        tiers={tier: count / tasks for tier, count in sorted(totals.answered.items())},
        served=budget.served,
        agreement=_agreement(totals),
        audits=budget.audits,
        disagreed=totals.disagreed,
        unsettled=budget.audits - budget.agreed - totals.disagreed,
        budget=budget.left(promise.target),
        corrected=(await View.read(ledger, namespace)).admission.totals.overruled,
        saved=_saved(totals, skipped, used, prices),
        alert=_alert(totals),
    )


def _agreement(totals: Totals) -> ServedAgreement | None:
    if (interval := totals.budget.agreement()) is None:
        return None
    if not totals.shadowed:
        return ServedAgreement(**dict(interval))
    unknown = totals.budget.served - totals.shadowed
    right = totals.shadowed - totals.shadowed_wrong
    low, high = right / totals.budget.served, (right + unknown) / totals.budget.served
    return ServedAgreement(estimate=right / totals.shadowed, low=low, high=high)


def _saved(totals: Totals, calls: int, used: Mapping[Role, Usage], prices: Prices) -> Saved:
    """A call that was saved is taken to be like the audits, which are a random sample of them."""
    forgone, learning = totals.forgone, {role: used[role] for role in _LEARNING if role in used}
    scale = calls / forgone.weight if forgone.weight else 0.0
    known, note = bool(forgone.weight or not calls), None
    if unpriced := [role for role in ("executor", *learning) if role not in prices]:
        group = "" if unpriced[0] == "executor" else f"{unpriced[0]}."
        note = (
            f"To see the money saved, set {group}input_price and {group}output_price, per million "
            "tokens. A model that costs nothing has prices of 0."
        )

    def cost(role: Role, prompt_tokens: float, completion_tokens: float) -> float:
        input_price, output_price = prices.get(role, (0, 0))
        return (prompt_tokens * input_price + completion_tokens * output_price) / 1e6

    spent = sum(cost(role, u.prompt_tokens, u.completion_tokens) for role, u in learning.items())
    gross = scale * cost("executor", forgone.prompt_tokens, forgone.completion_tokens)
    tokens = round(scale * (forgone.prompt_tokens + forgone.completion_tokens))
    return Saved(
        calls=calls,
        tokens=tokens if known else None,
        seconds=scale * forgone.seconds - totals.seconds if known else None,
        money=gross - spent if known and not note else None,
        learning_cost=None if note else spent,
        note=note,
    )


def _alert(totals: Totals) -> str | None:
    recent = (cause for cause, at in totals.alerts.values() if time.time() - at < _ALERT_SECONDS)
    causes = "; ".join(_CAUSES[cause] for cause in dict.fromkeys(recent))
    return f"The cascade has backed off: {causes}." if causes else None
