"""`wingrad run`"""

from typing import Annotated, Any

import typer

from wingrad.cli.common import (
    BAD_INPUT,
    Json,
    Threads,
    console,
    print_error,
    print_json,
    use_threads,
)
from wingrad.errors import FileError

EXAMPLE = "Example: wingrad run timm/resnet18.a1_in1k holiday/*.jpg --top 3"


def run(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A timm ResNet: its name on the Hugging Face hub, or a folder with its files.",
        ),
    ],
    photos: Annotated[list[str], typer.Argument(metavar="PHOTO", help="Image files.")],
    top: Annotated[int, typer.Option(min=1, help="Classes to print for each photo.")] = 5,
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Classify photos with a pretrained model.

    A photo that cannot be read is reported and skipped, and makes the exit status 2.
    """
    from wingrad.models import Classifier

    use_threads(threads)
    classify, out = Classifier(model), console()
    results: list[dict[str, Any]] = []
    for photo in photos:
        try:
            predictions = classify(photo, top)
        except FileError as error:
            print_error(error)
            results.append({"file": photo, "error": str(error)})
            continue
        results.append({"file": photo, "predictions": [each._asdict() for each in predictions]})
        if not as_json:
            out.print(photo, style="bold")
            for each in predictions:
                out.print(f"  {each.probability:6.1%}  {each.name}")
    if as_json:
        print_json(model=model, photos=results)
    if any("error" in result for result in results):
        raise typer.Exit(BAD_INPUT)
