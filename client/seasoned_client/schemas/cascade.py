"""The cascade's figures as users read them, in `run --json` and `/v1/stats`."""

from pydantic import BaseModel, Field


class ServedAgreement(BaseModel):
    """The share of the served answers that agree with the executor.

    Each end holds with 95% confidence, however often it is read.
    """

    estimate: float
    low: float
    high: float


class Saved(BaseModel):
    """Against sending every task to the executor. An audit is a call that was not saved."""

    calls: int = Field(description="The executor's.")
    tokens: int | None = Field(description="The executor's. Null until an audit has ended.")
    seconds: float | None = Field(description="Of waiting, less the cascade's own.")
    money: float | None = Field(description="Less `learning_cost`. Null without prices.")
    learning_cost: float | None = Field(
        description="Of the calls to the student, the summarizer and ParamMem, training included."
    )
    note: str | None = Field(description="What to set, if `money` is null for lack of a price.")


class CascadeFigures(BaseModel):
    target: float
    shadow: bool = Field(description="If so, the figures are what would have happened.")
    tasks: int = Field(description="Tasks and proxied calls, whoever answered them.")
    share: float = Field(description="Of those, the ones that skipped the executor.")
    recent_share: float = Field(description="The same, of about the last 200.")
    tiers: dict[str, float] = Field(description="The share that each tier answered.")
    served: int = Field(description="The answers under the promise: all but the corrections.")
    agreement: ServedAgreement | None = Field(description="Null until an answer is served.")
    audits: int
    disagreed: int = Field(description="Audits, as is `unsettled`.")
    unsettled: int = Field(description="Failed or under way. They count as disagreeing.")
    budget: float = Field(description="The wrong answers that the promise still has room for.")
    corrected: int = Field(description="Served answers that a person then corrected.")
    saved: Saved
    alert: str | None = Field(description="Why it has backed off, if it has.")
