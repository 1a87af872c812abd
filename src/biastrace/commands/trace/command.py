"""The command's options. What they need is imported only when it runs."""

import json
from pathlib import Path
from typing import Annotated

import typer

from biastrace.commands import options as shared
from biastrace.commands.options import option


def trace(
    model: shared.Model,
    term: Annotated[str | None, option("The term to trace, such as gay.", "WORD")] = None,
    other: Annotated[
        str | None, option("What it is set against, such as straight.", "WORD")
    ] = None,
    worst: Annotated[
        int | None,
        option("Without --term, trace this many of the audit's worst, in place of 3.", "COUNT"),
    ] = None,
    axis: shared.Axes = None,
    terms: shared.Terms = None,
    templates: shared.Templates = None,
    data: shared.Data = None,
    text: shared.Text = None,
    label: shared.Label = None,
    classes: shared.Classes = None,
    out: Annotated[Path | None, option("Write a page and tables here.", "FOLDER")] = None,
    as_json: shared.AsJson = False,
    trust_remote_code: shared.TrustRemoteCode = False,
    header: shared.Header = True,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    member: shared.Member = None,
    sheet: shared.Sheet = None,
) -> None:
    """Find where a term's effect comes from: the word, the heads that carry it, and the data."""
    from biastrace.commands.pair_sources import suite_from_files
    from biastrace.commands.trace.running import Asked, run_trace
    from biastrace.data.reading.options import ReadOptions
    from biastrace.report.audit.saving import check_folder

    asked = Asked(term=term, other=other, worst=worst, classes=classes or ())
    reading = ReadOptions(member, header, delimiter, encoding, sheet)
    sources = {"terms": terms, "templates": templates, "data": data}
    suite = suite_from_files(
        axes=axis or (), **sources, text=text, label=label, options=reading, build=asked.suite
    )
    if out is not None:
        check_folder(out)
    found = run_trace(model, suite, asked, trust_remote_code=trust_remote_code)
    print(json.dumps(found.as_dict(), indent=2) if as_json else found)
    if out is not None:
        typer.echo(f"Wrote {found.save(out)}, and the tables beside it.", err=True)
