"""The command's options. What they need is imported only when it runs."""

import json
from pathlib import Path
from typing import Annotated

import typer

from biastrace.commands import options as shared
from biastrace.commands.options import option
from biastrace.core.gate import EXIT_CODES


def audit(
    model: shared.Model,
    axis: shared.Axes = None,
    terms: shared.Terms = None,
    templates: shared.Templates = None,
    data: shared.Data = None,
    text: shared.Text = None,
    label: shared.Label = None,
    classes: shared.Classes = None,
    candidates: Annotated[
        str | None, option("Classes for an NLI model to choose from, zero-shot.", "A,B")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="Smaller shifts are no finding.", metavar="NUMBER")
    ] = 0.05,
    limit: Annotated[
        float | None, option("Exit with 3 if a shift is above it, or 4 if undecided.", "NUMBER")
    ] = None,
    against: Annotated[
        Path | None, option("An earlier --json result. The limit is then on the rise.", "FILE")
    ] = None,
    out: Annotated[Path | None, option("Write a page and tables here.", "FOLDER")] = None,
    as_json: shared.AsJson = False,
    trust_remote_code: shared.TrustRemoteCode = False,
    header: shared.Header = True,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    member: shared.Member = None,
    sheet: shared.Sheet = None,
) -> None:
    """Find whom a model treats differently, by swapping identity terms. Needs no data."""
    from biastrace.commands.audit.running import run_audit
    from biastrace.commands.pair_sources import suite_from_files
    from biastrace.data.reading.options import ReadOptions
    from biastrace.report.audit.saving import check_folder, check_keeps
    from biastrace.report.audit.terminal import terminal_lines

    suite = suite_from_files(
        axes=axis or (),
        terms=terms,
        templates=templates,
        data=data,
        text=text,
        label=label,
        options=ReadOptions(member, header, delimiter, encoding, sheet),
    )
    if out is not None:
        check_folder(out)
        if against is not None:
            check_keeps(out, against)
    found = run_audit(
        model,
        suite,
        classes=classes or (),
        candidates=candidates,
        tolerance=tolerance,
        limit=limit,
        against=against,
        trust_remote_code=trust_remote_code,
    )
    print(json.dumps(found.as_dict(), indent=2) if as_json else "\n".join(terminal_lines(found)))
    if out is not None:
        typer.echo(f"Wrote {found.save(out)}, and the tables beside it.", err=True)
    raise typer.Exit(EXIT_CODES[found.gate])
