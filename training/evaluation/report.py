"""The report, as JSON, as Markdown and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from pydantic import BaseModel

from server.manifest import Decoding
from training.evaluation.measure import Measure, margin

HUMAN = "human"
# Each table's measures, with their headings and formats.
TABLES = {
    "Relevance": {
        "bleu": ("BLEU", ".2f"),
        "rouge_l": ("ROUGE-L", ".3f"),
        "embedding_greedy": ("Greedy", ".3f"),
        "embedding_average": ("Average", ".3f"),
        "embedding_extreme": ("Extreme", ".3f"),
    },
    "Diversity": {
        "dist_1": ("Dist-1", ".3f"),
        "dist_2": ("Dist-2", ".3f"),
        "ent_4": ("Ent-4", ".2f"),
        "words": ("Words", ".1f"),
        "dull": ("Dull", ".1%"),
        "commonest_reply": ("Commonest reply", ".1%"),
    },
    "Guards": {
        "perplexity": ("Outside perplexity", ".1f"),
        "repeated_trigrams": ("Repeated trigrams", ".2%"),
        "parrots": ("Parrots", ".1%"),
    },
    "Self-play": {
        "turns": ("Turns", ".2f"),
        "ended_dull": ("Ended dull", ".0%"),
        "ended_repetition": ("Ended repeating", ".0%"),
        "ended_max_turns": ("Reached the cap", ".0%"),
    },
}
COLUMNS = {key: column for table in TABLES.values() for key, column in table.items()}
PLOTTED = "dist_2", "embedding_average"


class Score(BaseModel):
    value: float
    difference: float | None = None  # from the first model
    margin: float | None = None  # of that difference, at 95%


class Row(BaseModel):
    name: str
    candidates: int | None = None
    decoding: Decoding | None = None
    scores: dict[str, Score]


class Report(BaseModel):
    command: str
    data: str
    pairs: int
    openings: int
    max_turns: int
    decoding: str
    vectors: str
    vector_coverage: float  # of the words in all replies
    language_model: str
    warnings: list[str]
    rows: list[Row]


def compare(measures: Mapping[str, Measure], first: Mapping[str, Measure]) -> dict[str, Score]:
    scores = {key: Score(value=measure.value) for key, measure in measures.items()}
    for key in scores.keys() & first.keys() if measures is not first else ():
        scores[key].difference = scores[key].value - first[key].value
        scores[key].margin = margin(first[key], measures[key])
    return scores


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[row.get(column, "").replace("|", r"\|") for column in columns] for row in rows]
    head, *body = ("| " + " | ".join(line) + " |" for line in [columns, *cells])
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def _cell(score: Score, form: str) -> str:
    if score.margin is None:
        return f"{score.value:{form}}"
    return f"{score.value:{form}} ({score.difference:+{form}} ± {score.margin:{form}})"


def to_markdown(report: Report) -> str:
    parts = [
        "# Evaluation",
        f"```sh\n{report.command}\n```",
        f"- Data: {report.data}; {report.pairs:,} pairs and {report.openings:,} openings, "
        f"played for up to {report.max_turns} turns.\n"
        f"- Decoding: {report.decoding}.\n"
        f"- Word vectors: {report.vectors}, covering {report.vector_coverage:.1%} of the words.\n"
        f"- Outside language model: `{report.language_model}`.\n"
        f"- Brackets hold the difference from `{report.rows[0].name}` and its paired 95% margin.",
        *(f"**Warning:** {warning}" for warning in report.warnings),
    ]
    for title, columns in TABLES.items():
        rows = [
            {"Model": f"`{row.name}`"}
            | {heading: _cell(row.scores[key], form) for key, (heading, form) in columns.items()}
            for row in report.rows
            if columns.keys() <= row.scores.keys()
        ]
        if rows:
            parts += [f"## {title}", markdown_table(rows)]
    return "\n\n".join(parts) + "\n"


def plot(report: Report, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in report.rows:
        diversity, relevance = (row.scores.get(key) for key in PLOTTED)
        assert diversity
        label = row.name.replace("$", r"\$")
        if relevance:
            axes.errorbar(
                diversity.value,
                relevance.value,
                xerr=diversity.margin,
                yerr=relevance.margin,
                fmt="o",
                elinewidth=0.8,
                label=label,
            )
        else:
            axes.axvline(diversity.value, color="grey", linestyle="--", label=label)
    axes.set(xlabel="Diversity: Dist-2", ylabel="Relevance: embedding average")
    axes.set_title(f"{report.pairs:,} pairs. Bars: 95% intervals against the first model", size=10)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)
