"""What must hold after a chaos run. Each check is a pair: what was found, and what it must be."""

import re
from collections import Counter

from checks.chaos.agents import THREADS, WAYS
from checks.chaos.evidence import ROLES, counted
from checks.chaos.model_server import CUT_ANSWER, LARGEST_CALL, answer_to, mark_of, tokens_for

ARMS = {"with_memory": False, "held_out": True}
KINDS = ("case", "lesson")


def violations(evidence):
    checks = Recount(evidence).checks()
    return {name: _difference(*pair) for name, pair in checks.items() if pair[0] != pair[1]}


class Recount:
    def __init__(self, evidence):
        self.evidence, self.stats, self.metrics = evidence, evidence.stats, evidence.metrics
        self.episodes, self.items = evidence.episodes, evidence.items
        self.by_id = {each["id"]: each for each in self.episodes}
        self.scored = [each for each in self.episodes if each["reward"] is not None]
        self.kept = [each for each in self.episodes if each["state"] != "forgotten"]
        self.receipts = {each.episode: each for each in evidence.outcomes if each.episode}

    def checks(self):
        checks = self._tasks() | self._outside_agents() | self._learning()
        return checks | self._lessons() | self._lift() | self._tokens()

    def summary(self):
        ways = Counter(each.way for each in self.receipts.values())
        uses = sum(item.get("uses", 0) for item in self.items)
        lines = [
            f"{len(self.evidence.accepted):,} tasks and {uses:,} uses of lessons.",
            f"{ways.total():,} of {len(self.evidence.outcomes):,} outside questions were scored: "
            f"{dict(ways)}. {self.stats['bypassed']:,} proxied calls went without memory.",
        ]
        for role in ROLES:
            figures = self._usage_of(role)
            lines.append(f"The {role}'s calls and tokens (in episodes, counted, billed): {figures}")
        return "\n".join(lines)

    def _tasks(self):
        once, results, stats = Counter(self.evidence.accepted), self.evidence.results, self.stats
        tasks = [each for each in self.episodes if each["origin"] == "task"]
        rewards = {each["task_id"]: each["reward"] for each in tasks}
        # The metric is a counter, so a revised score stays in it as it first was.
        first_scores = [*rewards.values(), *(each.scores[0] for each in self.receipts.values())]
        stages = Counter(stage for each in self.episodes for stage in each["stages"])
        return {
            "one result for each task": (Counter(each["id"] for each in results), once),
            "one episode for each task": (Counter(each["task_id"] for each in tasks), once),
            "no task ended in error": _none(r["error"] for r in results if r["status"] == "error"),
            "results are their episodes'": ({r["id"]: r["reward"] for r in results}, rewards),
            "tasks by status": (Counter(stats["tasks"]), Counter(r["status"] for r in results)),
            "episodes": (stats["memory"]["episodes"], len(self.episodes)),
            "scored": (self.metrics["reward_count",], len(self.scored)),
            "reward": (self.metrics["reward_sum",], sum(first_scores)),
            "stage timings": (
                {stage: self.metrics["stage_seconds_count", stage] for stage in stages},
                dict(stages),
            ),
            "nothing is halted": (stats["halted"], None),
            "review skipped nothing": (stats["shed"], 0),
            "no write was lost": (stats["lost_writes"], 0),
        }

    def _outside_agents(self):
        outcomes = self.evidence.outcomes
        outside = {each["id"]: each for each in self.scored if each["origin"] != "task"}
        whole = {id: each for id, each in self.receipts.items() if each.recorded and id in outside}
        return {
            "each way was used": ({each.way for each in self.receipts.values()}, set(WAYS)),
            "each receipt has its own episode": (
                len(self.receipts),
                sum(bool(each.episode) for each in outcomes),
            ),
            "acknowledged scores are stored, and no others": (
                {id: episode["reward"] for id, episode in outside.items()},
                {id: outcome.scores[-1] for id, outcome in self.receipts.items()},
            ),
            "a call that was not recorded said so": _none(
                (each.mark, each.refusal) for each in outcomes if each.recorded and each.refusal
            ),
            "conversations are whole": (
                {id: self._conversation_to(outside[id]) for id in whole},
                {id: _texts(each.messages) for id, each in whole.items()},
            ),
            "a conversation has one draw": _none(
                each["id"]
                for each in self.episodes
                if (first := self.by_id.get(each["conversation"]))
                and (first["draw"], first["assignment"]) != (each["draw"], each["assignment"])
            ),
        }

    def _conversation_to(self, turn):
        """A second turn holds the first exchange only if no stored turn was found to follow."""
        before = self.by_id.get(turn["previous"], {"messages": []})
        return _texts(before["messages"][:2] + turn["messages"])

    def _learning(self):
        evidence, metrics = self.evidence, self.metrics
        taught = [each for each in self.kept if each["reward"] is not None]
        cases = [item for item in self.items if item["kind"] == "case"]
        active = Counter(item["kind"] for item in self.items if item["state"] == "active")
        kept, text = {each["id"] for each in self.kept}, evidence.export + repr(evidence.results)
        return {
            "no outage is an answer": _none(
                each["id"]
                for each in self.kept
                if each["output"] != answer_to(mark_of(each["input"]))
                or CUT_ANSWER in _texts(each["messages"])
            ),
            "no outage is a failure": _none(
                each["id"] for each in taught if each["reward"] != (each["output"] == "yes")
            ),
            "a case for each score": (
                Counter(mark_of(case["input"]) for case in cases if case["state"] == "active"),
                Counter(mark_of(each["input"]) for each in taught),
            ),
            "cases admitted": (metrics["admissions_total", "case"], len(cases)),
            "active items": (
                [self.stats["memory"][f"{kind}s"] for kind in KINDS],
                [active[kind] for kind in KINDS],
            ),
            "admissions less prunes": (
                [metrics["admissions_total", k] - metrics["prunes_total", k] for k in KINDS],
                [active[kind] for kind in KINDS],
            ),
            "forgotten tasks stay forgotten": _none(
                mark
                for mark, ids in evidence.forgotten.items()
                if not ids or kept.intersection(ids) or re.search(rf"\b{mark}\b", text)
            ),
        }

    def _lessons(self):
        lessons = [i for i in self.items if i["kind"] == "lesson" and i["state"] != "forgotten"]
        successes = [each for each in self.scored if each["succeeded"]]
        return {
            "lessons were used": (any(lesson["uses"] for lesson in lessons), True),
            "lessons' uses": _none(_miscounted(lessons, "uses", self.scored)),
            "lessons' successes": _none(_miscounted(lessons, "successes", successes)),
        }

    def _lift(self):
        found, wanted, missing = {}, {}, 0
        for name, held_out in ARMS.items():
            arm = self.stats["lift"][name]
            own = [e["reward"] for e in self.scored if e["assignment"]["held_out"] == held_out]
            count, missing = arm["tasks"] - arm["missing"], missing + arm["missing"]
            found[name], wanted[name] = (count, round(arm["reward"] * count)), (len(own), sum(own))
        # A recall whose reply was lost has been drawn too, and is never recorded.
        unscored = len(_draws(self.episodes) - _draws(self.scored))
        unanswered = self.evidence.recalls - sum(e["origin"] == "recorded" for e in self.episodes)
        return {
            "the lift's arms": (found, wanted),
            "the lift's missing rewards": (
                missing,
                min(max(missing, unscored), unscored + unanswered),
            ),
        }

    def _tokens(self):
        """An interrupted attempt is billed and leaves no episode, and a killed process takes its
        latest counts with it. So the counters lie between the episodes' sums and the bill."""
        figures = [(role, *each) for role in ROLES for each in self._usage_of(role)]
        # The proxy counts a call up to 0.1 s after it has answered, and an agent pauses for longer
        # than that after two calls. So a kill may lose two for each agent.
        lost = [2 * THREADS * self.evidence.api_kills * each for each in LARGEST_CALL] * len(ROLES)
        # The proxy counts an estimate for a reply that broke off, since a provider may bill it.
        estimated = [each for role in ROLES for each in self.evidence.cut_short[role]]
        return {
            "each episode has its own tokens": _none(
                (each["id"], each["usage"]) for each in self.kept if not _has_own_tokens(each)
            ),
            "episodes' tokens are counted": _none(
                (role, stored, count)
                for (role, stored, count, _), allowed in zip(figures, lost, strict=True)
                if count < stored - allowed
            ),
            "counted tokens were billed": _none(
                (role, count, bill)
                for (role, _, count, bill), allowed in zip(figures, estimated, strict=True)
                if count > bill + allowed
            ),
            "without faults, the count is the bill": _none(
                filter(None, self.evidence.uncounted_when_calm)
            ),
        }

    def _usage_of(self, role):
        """For calls, prompt tokens and completion tokens: in episodes, counted and billed."""
        sums = map(sum, zip(*(_usage(each, role) for each in self.episodes), strict=True))
        return list(zip(sums, counted(self.metrics, role), self.evidence.bills[role], strict=True))


def _draws(episodes):
    """The turns of a conversation share one."""
    return {each["draw"] or each["id"] for each in episodes}


def _has_own_tokens(episode):
    calls, *tokens = _usage(episode, "executor")
    if (calls == 0) != (episode["origin"] == "recorded"):
        return False
    return tokens == [calls * count for count in tokens_for(mark_of(episode["input"]))]


def _usage(episode, role):
    used = episode["usage"].get(role, {})
    return [used.get(name, 0) for name in ("calls", "prompt_tokens", "completion_tokens")]


def _miscounted(lessons, field, episodes):
    """An episode that was forgotten counts if it was reviewed first."""
    surely, perhaps = Counter(), Counter()
    for episode in episodes:
        shown = {each["id"] for read in episode["reads"] for each in read["shown"]}
        (perhaps if episode["state"] == "forgotten" else surely).update(shown)
    for lesson in lessons:
        if not 0 <= lesson[field] - surely[id := lesson["id"]] <= perhaps[id]:
            yield id, lesson[field], surely[id]


def _texts(messages):
    return [message["content"] for message in messages]


def _none(offenders):
    return list(offenders)[:10], []


def _difference(found, wanted):
    if isinstance(found, dict):
        keys = [key for key in {*found, *wanted} if found.get(key) != wanted.get(key)]
        return {key: (found.get(key), wanted.get(key)) for key in keys[:10]}
    return found, wanted
