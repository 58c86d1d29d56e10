"""Writes dashboards/outcomes.json. Run `python -m deploy.grafana.build_dashboard`."""

import json
from pathlib import Path

from deploy.grafana.parts import (
    BROKEN,
    DOLLARS,
    NOT_WHOLE,
    SHARE,
    UPSTREAM,
    bars,
    count,
    dashboard,
    graded,
    graph,
    lay_out,
    quantiles,
    rate,
    series,
    stat,
    table,
    total,
    whole_share,
)

FILE = Path(__file__).parent / "dashboards" / "outcomes.json"
ATTEMPTS, DELIVERIES = "outcomes_total", "deliveries_total"
SILENT, LOST = series("silent_failures_total"), series("lost_answers_total")
RESCUED, NOT_DELIVERED = series(DELIVERIES, 'rescued="true"'), series(DELIVERIES, NOT_WHOLE)
LEFT = series("left_in_silence_total")
IN_FLIGHT = series("streams_in_flight", scope=UPSTREAM)
PAIR, TRIPLE = "upstream, model", "upstream, model, outcome"
TROUBLE = {"noValue": "0", **graded("green", red=1)}
PLAIN = {"noValue": "0", **graded("text")}


def in_use(metric: str, by: str, columns: dict[str, str]) -> dict[str, str]:
    """Leaves out the rows that had no traffic in the time range."""
    return {name: f"{query} and {count(series(metric), by)} > 0" for name, query in columns.items()}


HEADLINE = [
    stat(
        "Whole answers",
        "Requests that ended as completed, tool_use or paused. Clients' mistakes lower it too.",
        whole_share(DELIVERIES),
        SHARE | {"noValue": "No traffic"},
    ),
    stat(
        "Failures that HTTP called 200",
        "Attempts that failed though their status was a success, rescued or not.",
        count(SILENT),
        TROUBLE,
    ),
    stat("Rescued", "Answers that a later attempt or a fallback saved.", count(RESCUED), PLAIN),
    stat(
        "Lost answers",
        "Requests left with no answer, through no fault of the client. The alerts watch these.",
        count(LOST),
        TROUBLE,
    ),
    stat(
        "Left in a silence",
        "Streams that the client gave up on after the provider had long been silent. Their outcome"
        " is cancelled, so no failure is counted.",
        count(LEFT),
        TROUBLE,
    ),
    stat(
        "Requests",
        "Generation requests, however many attempts each took.",
        count(series(DELIVERIES)),
        PLAIN,
    ),
    stat(
        "Streams not audited",
        "Streams in no known dialect, for all models. No mode protects them.",
        count(series("unaudited_total", scope=UPSTREAM)),
        TROUBLE,
    ),
    stat(
        "Streams in flight",
        "At the end of the time range, for all models.",
        f"sum({IN_FLIGHT})",
        PLAIN,
    ),
]
OVER_TIME = [
    graph(
        "Outcomes",
        "Attempts a second, by how they ended.",
        "reqps",
        {"{{outcome}}": rate(series(ATTEMPTS), "outcome")},
        stack=True,
    ),
    graph(
        "Failures, as a share of attempts",
        "The unsuccessful outcomes alone, so that a rare one still shows.",
        "percentunit",
        {
            "{{outcome}}": rate(series(ATTEMPTS, NOT_WHOLE), "outcome")
            + f" / on () group_left () ({rate(series(ATTEMPTS))} > 0)"
        },
        stack=True,
    ),
]
BY_MODEL = table(
    "By upstream and model",
    "Attempts, with the lowest share of whole answers first. A model links to its requests.",
    PAIR,
    {"Whole": whole_share(ATTEMPTS, PAIR)}
    | in_use(
        ATTEMPTS,
        PAIR,
        {
            "Attempts": count(series(ATTEMPTS), PAIR),
            "Upstream's fault": count(series(ATTEMPTS, 'fault="upstream"'), PAIR),
            "Failed under a 200": count(SILENT, PAIR),
            "Hit a token limit": count(series(ATTEMPTS, 'outcome="incomplete"'), PAIR),
            "Client's fault": count(series(ATTEMPTS, 'fault="client"'), PAIR),
            "Of those, left in a silence": count(LEFT, PAIR),
        },
    ),
    link=True,
)
NOT_WHOLE_TABLE = table(
    "What clients got instead",
    "Requests that ended with no whole answer. An outcome links to their request ids.",
    TRIPLE,
    {"Requests": f"{count(NOT_DELIVERED, TRIPLE)} > 0"},
    link=True,
)
CALLERS = [
    table(
        "By caller",
        "A caller names itself with the header x-lastword-caller. An agent has its own name.",
        "caller",
        {"Whole": whole_share(DELIVERIES, "caller")}
        | in_use(
            DELIVERIES,
            "caller",
            {
                "Requests": count(series(DELIVERIES), "caller"),
                "Not whole": count(NOT_DELIVERED, "caller"),
                "Rescued": count(RESCUED, "caller"),
            },
        ),
    ),
    graph(
        "Not whole, by caller",
        "Requests a second that ended with no whole answer, for the ten callers with most.",
        "reqps",
        {"{{caller}}": f"topk(10, {rate(NOT_DELIVERED, 'caller')} > 0)"},
    ),
]
WASTED = series("tokens_total", 'kind="output"', NOT_WHOLE)
PACE = [
    graph(
        "Time to first content",
        "Until the first text, reasoning or tool call.",
        "s",
        quantiles("first_content_seconds"),
    ),
    graph(
        "Longest gap",
        "Each stream's longest pause once content began, or the silence that its client left in.",
        "s",
        quantiles("longest_gap_seconds"),
    ),
    graph(
        "Tokens a second",
        "Counted alike for all providers, with estimates. Input and output include the rest.",
        "short",
        {
            "{{kind}}": rate(series("tokens_total"), "kind"),
            "output of failed replies": rate(WASTED),
        },
    ),
    graph(
        "Streams in flight by upstream",
        "For all models.",
        "short",
        {"{{upstream}}": f"sum by (upstream) ({IN_FLIGHT})"},
        stack=True,
    ),
]
COST = "cost_dollars_total"
LAST_ATTEMPT = 'retried="false"'
# Each part of the cost, with what it is.
SPENDING = {
    "Cost": (series(COST), "All attempts, at list prices or your own."),
    "Cost of retried replies": (
        series(COST, 'retried="true"'),
        "Attempts whose ending no client got.",
    ),
    "Cost of broken replies": (
        series(COST, BROKEN, LAST_ATTEMPT),
        "Delivered attempts that were no answer.",
    ),
    "Cost of cancelled replies": (
        series(COST, 'outcome="cancelled"', LAST_ATTEMPT),
        "Mostly, the client left.",
    ),
    "Estimated cost": (series(COST, 'estimated="true"'), "The part for which no usage came."),
}
COSTS = [
    *(
        stat(title, about, total(part), PLAIN | DOLLARS)
        for title, (part, about) in SPENDING.items()
    ),
    stat(
        "Unpriced attempts",
        "Their models have no known price, so the costs leave them out. Set the upstream's prices.",
        count(series("unpriced_total")),
        PLAIN | graded("text", orange=1),
    ),
]
COST_TABLES = [
    table(
        f"Cost by {name}",
        "A retry or a fallback counts where it was made.",
        by,
        {title: f"{total(part, by)} > 0" for title, (part, _) in SPENDING.items()},
        look=DOLLARS,
    )
    for name, by in (("upstream and model", PAIR), ("caller", "caller"))
]
COST_GRAPHS = [
    graph(
        "Dollars an hour",
        "By how the attempts ended.",
        "currencyUSD",
        {"{{outcome}}": f"3600 * {rate(series(COST), 'outcome')}"},
        stack=True,
    ),
    graph(
        "Estimated tokens a second",
        "Those that the provider did not report, as in a reply that broke.",
        "short",
        {"{{kind}}": rate(series("tokens_total", 'estimated="true"'), "kind")},
    ),
]
CAUSES = [
    bars(
        "Errors",
        "The ten commonest types, for all models.",
        series("errors_total", scope=UPSTREAM),
        "type",
    ),
    bars(
        "Diagnostics",
        "The auditor's ten commonest findings, for all models.",
        series("diagnostics_total", scope=UPSTREAM),
        "code",
    ),
    bars(
        "Retries and failover",
        "What was done about a failing upstream, or why nothing was. For all models.",
        series("retry_decisions_total", scope=UPSTREAM),
        "decision",
    ),
]
RESCUES = [
    table(
        "Rescues",
        "Requests, by the last way that was tried to save them.",
        "method, result",
        {"Requests": f"{count(series('rescues_total'), 'method, result')} > 0"},
    ),
    bars(
        "Why nothing more was tried",
        "Failed requests, by the reason in their record's not_retried.",
        series("not_retried_total"),
        "reason",
    ),
    graph(
        "Time lost to a rescue",
        "In waits, stalls and work that was done again. For all models.",
        "s",
        quantiles("rescue_seconds", scope=UPSTREAM),
    ),
]
RESCUE_TOTALS = [
    stat(
        "Rescue mode could have tried",
        "Answers lost in observe or guard. Turn it on with: lastword serve --mode rescue",
        count(series("rescuable_total")),
        PLAIN,
    ),
    stat(
        "Cost of rescues",
        "What was paid in vain. A reconnect costs nothing, and a continuation only its input.",
        total(series("rescue_dollars_total")),
        PLAIN | DOLLARS,
    ),
]
AGENT_GRAPHS = [
    graph(
        "Turns",
        "Turns a second, by how they ended.",
        "ops",
        {"{{outcome}}": rate("lastword_turns_total", "outcome")},
        stack=True,
    ),
    graph(
        "Length of a turn",
        "With its model calls and tools.",
        "s",
        quantiles("turn_seconds", scope=""),
    ),
]
AGENT_TABLES = [
    table(
        "By agent",
        "Turns, and the model calls inside them.",
        "agent",
        {
            "Turns": count("lastword_turns_total", "agent"),
            "Not whole": count(series("turns_total", NOT_WHOLE, scope=""), "agent"),
            "Model calls": count("lastword_rounds_total", "agent"),
            "Retried": count('lastword_rounds_total{outcome="retried"}', "agent"),
        },
    ),
    table(
        "Tool calls",
        "The result is ok, error or denied.",
        "agent, tool, result",
        {"Calls": f"{count('lastword_tool_calls_total', 'agent, tool, result')} > 0"},
    ),
]


def build() -> str:
    panels = lay_out(
        HEADLINE,
        OVER_TIME,
        "Where",
        [BY_MODEL],
        [NOT_WHOLE_TABLE],
        "Who was hit",
        CALLERS,
        "Why",
        CAUSES,
        "Rescue",
        RESCUE_TOTALS,
        RESCUES,
        "Cost",
        COSTS,
        COST_GRAPHS,
        *([each] for each in COST_TABLES),
        "Pace and tokens",
        PACE,
        "Agents (all upstreams and models)",
        AGENT_GRAPHS,
        AGENT_TABLES,
    )
    return json.dumps(dashboard(panels), indent=2) + "\n"


if __name__ == "__main__":
    FILE.write_text(build())
