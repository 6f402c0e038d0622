"""Every sample goes through the model, and its answer to the screen or into a file."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import ExitStack
from itertools import tee

import typer

from wingrad.cli.common import BAD_INPUT, is_onnx, print_error, print_json, print_warning, say
from wingrad.cli.running import printing
from wingrad.cli.running.files import Add, Answered, suffix_of, writing
from wingrad.cli.running.samples import Samples
from wingrad.errors import WingradError
from wingrad.models.predicting import Predictor
from wingrad.models.predicting.texts import TextPredictor
from wingrad.text import printable

_TOP_ON_SCREEN, _TOP_IN_TABLE = 5, 1
_MOST_ERRORS_SHOWN = 5  # where the file has them all


def run_on_samples(
    predictor: Predictor,
    model: str,
    samples: Samples,
    output: str | None,
    top: int | None,
    batch_size: int | None,
    as_json: bool,
) -> None:
    suffix, tally = suffix_of(output), Counter[str]()
    is_listed = suffix not in (".csv", ".npy")
    with ExitStack() as stack:
        sinks: list[Add] = []
        if output is not None:
            file = writing(output, predictor, samples, top or _TOP_IN_TABLE)
            sinks.append(stack.enter_context(file))
        if is_listed and as_json:
            fields = {"model": model} | ({"file": output} if output or is_onnx(model) else {})
            listing = printing.as_json(predictor, top or _TOP_ON_SCREEN, **fields)
            sinks.append(stack.enter_context(listing))
        elif is_listed:
            sinks.append(stack.enter_context(printing.as_text(predictor, top or _TOP_ON_SCREEN)))
        wants_bar = not (is_listed and sys.stdout.isatty())
        advance = stack.enter_context(printing.progress_bar(samples.total, wants_bar))

        rows, ahead = tee(samples.rows())
        results = predictor.results((row.fault or row.given for row in ahead), batch_size)
        for row, result in zip(rows, results, strict=True):
            answer, outputs = predictor.answer(result), None
            if not isinstance(result, WingradError):
                outputs = result.outputs
                tally["cut"] += result.is_cut
            elif suffix == ".npz":  # a gap would put the later rows out of step
                raise result
            if isinstance(answer, WingradError):
                tally["failed"] += 1
                if suffix != ".csv" or tally["failed"] <= _MOST_ERRORS_SHOWN:
                    print_failure(row.given, answer)
            for add in sinks:
                add(Answered(row, answer, outputs))
            advance()

    if tally["cut"] and isinstance(predictor, TextPredictor):
        print_warning(
            f"{tally['cut']:,} of {samples.total:,} text{'s' * (samples.total > 1)} "
            f"{'was' if tally['cut'] == 1 else 'were'} cut short, as the model reads "
            f"{predictor.tokenizer.max_length:,} tokens"
        )
    if as_json and not is_listed:
        counts = {"rows": samples.total, "failed": tally["failed"], "cut_short": tally["cut"]}
        print_json(model=model, file=output, **counts)
    elif not is_listed:
        where = "see its error column" if suffix == ".csv" else "their rows are NaN"
        failed = f", of which {tally['failed']:,} failed ({where})" * bool(tally["failed"])
        say(f"wrote {output}: {samples.total:,} row{'s' * (samples.total > 1)}{failed}")
    elif output and not as_json:
        say(f"wrote {output}")
    if tally["failed"]:
        raise typer.Exit(BAD_INPUT)


def print_failure(given: str, error: WingradError) -> None:
    message = str(error)
    print_error(printable(message if given.strip() in message else f"{given[:200]}: {message}"))
