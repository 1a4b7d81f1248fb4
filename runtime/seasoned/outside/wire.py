"""The bodies that outside agents send and get."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from seasoned.outside.chat import ChatMessage
from seasoned.records import Reward
from seasoned.service.wire import Body, TaskId, Text, not_blank
from seasoned.taskfile.source import MAX_TASK_CHARACTERS

EPISODE_HEADER = "X-Seasoned-Episode"
QUERY_HEADER = "X-Seasoned-Query"
WHERE_HEADER = "X-Seasoned-Where"
MEMORY_HEADER = "X-Seasoned-Memory"
MAX_METADATA_KEYS = 64

Input = Annotated[Text, Field(max_length=MAX_TASK_CHARACTERS), AfterValidator(not_blank)]
Metadata = Annotated[dict[str, Text], Field(max_length=MAX_METADATA_KEYS)]


class Question(Body):
    input: Input
    where: Metadata | None = Field(default=None, description="Recall only what has this metadata.")


class NewEpisode(Body):
    id: TaskId | None = Field(default=None, description="Sending it again changes nothing.")
    input: Input
    messages: list[ChatMessage] = Field(fail_fast=True)
    reward: Reward
    correction: Text | None = Field(default=None, description="The right answer.")
    recall_id: TaskId | None = Field(default=None, description="Of the recall that it used.")
    metadata: Metadata | None = None


class Feedback(Body):
    id: TaskId = Field(description="Of a completion, a conversation, an episode or a task.")
    reward: Reward
    correction: Text | None = Field(
        default=None, description="The right answer. An earlier one stays, unless this is empty."
    )


class NewLesson(Body):
    when: Input = Field(description="The tasks that it is for. It is found by this text.")
    advice: Input
    metadata: Metadata | None = None


class Forgetting(Body):
    where: Annotated[Metadata, Field(min_length=1)]
    dry_run: bool = False


class ChatRequest(BaseModel):
    """OpenAI's format. Every other field goes to the model as it is."""

    model_config = ConfigDict(extra="allow")

    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream: bool | None = None


class RecalledItem(BaseModel):
    id: str
    kind: Literal["case", "lesson"]
    text: str
    similarity: float


class Recalled(BaseModel):
    id: str = Field(description="Give it as `recall_id` with the episode.")
    guidance: str = Field(description="The items, framed as data, to go before the task. Or empty.")
    items: list[RecalledItem]
    held_out: bool = Field(description="True if it was drawn to get none, to measure the lift.")


class Receipt(BaseModel):
    id: str
    episode: str = Field(description="Its id under `/v1/memory`.")
