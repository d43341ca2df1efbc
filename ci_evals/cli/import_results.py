from pathlib import Path

import click


@click.command("import")
@click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR"
)
def command(folder: Path) -> None:
    """Bring in the experiments and results of an @vercel/agent-eval project.

    Its results are exported until real runs replace them. They never count as trials.

    \b
    Example:
      ci-evals import . && ci-evals export
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.commands.import_results import import_results

    project = open_project()
    done = import_results(project, folder)
    for path in done.unreadable:
        console.note(f"Left out {path}, which is not a readable summary.")
    for name, translation in sorted(done.written.items()):
        archived = ", as archived" if translation.keys.get("archived") else ""
        console.say(f"Wrote experiments/{name}.toml{archived}")
        for lost in translation.lost:
            console.say(f"  Not carried over: {lost}.")
    console.say(
        f"Imported {sum(map(len, done.rows.values()))} results of {len(done.rows)} experiments."
    )
    if absent := sorted(
        {name for rows in done.rows.values() for name in rows} - set(project.evals)
    ):
        console.say(
            f"Kept, but not exported until evals/ has their names: {', '.join(absent[:10])}"
        )
    if done.ignored:
        console.say(
            f"Git ignores {len(done.ignored)} of these files, such as {done.ignored[0]}, so a "
            "clone would lose them. Add them with `git add --force`, or change .gitignore."
        )
