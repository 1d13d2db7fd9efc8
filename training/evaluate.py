"""`python -m training.evaluate`: from bundles to a report."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from statistics import fmean

from server.device import SERVED, Precision, choose_runtime
from server.errors import RejoinderError, exit_status
from server.manifest import read_manifest
from server.schemas import MAX_CANDIDATES, Sampling
from server.words import words
from training.arguments import find_bundle
from training.data.batches import Pair
from training.data.conversations import Conversation
from training.data.download import public_corpus
from training.data.reading.files import read_files
from training.evaluation.cases import choose_openings, choose_pairs
from training.evaluation.counts import count_measures
from training.evaluation.entrants import Entrant, dialogue_measures
from training.evaluation.options import DEFAULT_OPENINGS, Options, parse_options
from training.evaluation.outside import LanguageModel, Vectors, file_vectors, table_vectors
from training.evaluation.relevance import relevance_measures
from training.evaluation.report import (
    HUMAN,
    Report,
    Row,
    compare,
    markdown_table,
    plot,
    to_markdown,
)
from training.evaluation.sheet import KEY_FILE, SHEET_FILE, score_sheet, write_sheet

JSON_FILE, MARKDOWN_FILE, PLOT_FILE = "report.json", "report.md", "plot.png"
DIALOGUES = "self-play"  # a folder


def main(arguments: Sequence[str]) -> int:
    options = parse_options(arguments)

    def work() -> None:
        if options.score:
            print(markdown_table(score_sheet(options.score)))
        else:
            command = shlex.join(["python", "-m", "training.evaluate", *arguments])
            print(to_markdown(evaluate(options, command)), end="")

    return exit_status(work)


def choose_entrants(options: Options) -> list[Entrant]:
    entrants: dict[str, Entrant] = {}

    def enter(
        path: Path, suffix: str, sampling: Sampling, noise: float | None, precision: Precision
    ) -> None:
        bundle = find_bundle(path)
        decoding = read_manifest(bundle).decoding
        if noise is not None:
            decoding = decoding.model_copy(update={"logit_noise": noise})
        stem = bundle.resolve().name + suffix
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        name = next(name for name in names if name.casefold() not in (HUMAN, *entrants))
        entrants[name.casefold()] = Entrant(name, bundle, decoding, sampling, precision)

    sampling, noise, usual = Sampling(), options.noise, SERVED.precision
    if options.decoding == "paper":
        sampling, noise, usual = Sampling(candidates=1, avoid_repeats=False), noise or 0, "float32"
    for path in options.models:
        enter(path, "", sampling, noise, usual)
    for path in options.float32:
        enter(path, "+float32", sampling, noise, "float32")
    for path in options.mmi:
        enter(path, "+mmi", Sampling(candidates=MAX_CANDIDATES), options.noise, usual)
    return list(entrants.values())


def read_data(
    options: Options, entrants: Sequence[Entrant]
) -> tuple[list[Conversation], str, list[str]]:
    """The conversations, their description, and any warnings about them."""
    corpus = read_files(options.data, options) if options.data else public_corpus()
    split = options.split or ("all" if options.data else "test")
    sources = ", ".join(corpus.sources)
    if split != "all":
        if not (part := corpus.part(split)):
            raise RejoinderError(f"No conversation falls in the {split} split. Use --split all.")
        return part, f"the {split} split of {sources}", []
    checksum = corpus.record().sha256
    warnings = [
        f"`{entrant.name}` was trained on this data. Use --split test for a fair figure."
        for entrant in entrants
        if any(stage.data.sha256 == checksum for stage in read_manifest(entrant.bundle).training)
    ]
    return corpus.conversations, f"all of {sources}", warnings


def choose_vectors(name: str) -> tuple[Vectors, str]:
    if Path(name).is_file():
        return file_vectors(Path(name)), f"the file `{name}`"
    return table_vectors(name), f"the embedding table of `{name}`"


def prepare_folder(out: Path, entrants: Sequence[Entrant], options: Options) -> None:
    names = [JSON_FILE, MARKDOWN_FILE, PLOT_FILE, SHEET_FILE, KEY_FILE]
    names += [f"{place}/{e.name}.jsonl" for e in entrants for place in (".", DIALOGUES)]
    taken = [path for name in names if (path := out / name).exists()]
    if any(path.resolve().is_relative_to(d.resolve()) for path in taken for d in options.data):
        raise RejoinderError("The replies would replace a --data file. Choose another --out.")
    if taken and not options.overwrite:
        raise RejoinderError(f"{taken[0]} exists. Choose another --out, or add --overwrite.")
    (out / DIALOGUES).mkdir(parents=True, exist_ok=True)


def write_lines(path: Path, records: Iterable[dict[str, object]]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def reply_record(pair: Pair, reply: str) -> dict[str, object]:
    return {"context": pair.context, "reference": pair.reply, "reply": reply}


def evaluate(options: Options, command: str) -> Report:
    assert options.out
    out, entrants = options.out, choose_entrants(options)
    conversations, data, warnings = read_data(options, entrants)
    pairs = choose_pairs(conversations, options.limit)
    wanted = min(options.limit, DEFAULT_OPENINGS) if options.openings is None else options.openings
    openings = choose_openings(conversations, wanted)
    # Whatever can be refused comes before the slow part.
    prepare_folder(out, entrants, options)
    choose_runtime(options.device)
    look_up, vectors_source = choose_vectors(options.vectors)
    language_model = LanguageModel(options.language_model)

    replies, measures = {}, {}
    for entrant in entrants:
        name = entrant.name
        replies[name], played = entrant.run(pairs, openings, options.max_turns, options.device)
        write_lines(out / f"{name}.jsonl", map(reply_record, pairs, replies[name], strict=True))
        records = ({"opening": o, **d.model_dump()} for o, d in zip(openings, played, strict=True))
        write_lines(out / DIALOGUES / f"{name}.jsonl", records)
        measures[name] = dialogue_measures(played)
    if len(entrants) > 1 and options.sheet_pairs:
        write_sheet(out, pairs[: options.sheet_pairs], replies)

    replies[HUMAN], measures[HUMAN] = [pair.reply for pair in pairs], {}
    used = [word for texts in replies.values() for text in texts for word in words(text)]
    vectors = look_up(set(used))
    for name, texts in replies.items():
        measures[name] |= count_measures([pair.message for pair in pairs], texts)
        measures[name]["perplexity"] = language_model.perplexity(texts)
        if name != HUMAN:
            measures[name] |= relevance_measures(texts, replies[HUMAN], vectors)

    scores = {name: compare(own, measures[entrants[0].name]) for name, own in measures.items()}
    rows = [
        Row(
            name=e.name,
            candidates=e.sampling.candidates,
            decoding=e.decoding,
            scores=scores[e.name],
        )
        for e in entrants
    ]
    report = Report(
        command=command,
        data=data,
        pairs=len(pairs),
        openings=len(openings),
        max_turns=options.max_turns,
        decoding=options.decoding,
        vectors=vectors_source,
        vector_coverage=fmean(word in vectors for word in used),
        language_model=options.language_model,
        warnings=warnings,
        rows=[*rows, Row(name=HUMAN, scores=scores[HUMAN])],
    )
    (out / JSON_FILE).write_text(report.model_dump_json(indent=2) + "\n", "utf-8")
    (out / MARKDOWN_FILE).write_text(to_markdown(report), "utf-8")
    plot(report, out / PLOT_FILE)
    return report


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
