from npugen.cli import output
from npugen.cli.options import AsJson, OperatorNames, SpecPaths, spec_paths


def grad(specs: SpecPaths = None, names: OperatorNames = None, as_json: AsJson = False) -> None:
    """Print the spec of each operator's gradient, derived from its formula."""
    from npugen.gradient.link import derived_specs
    from npugen.workflows.validate import validate_operators

    validation = validate_operators(spec_paths(specs), names or ())
    output.print_diagnostics(validation.diagnostics)
    texts = derived_specs(validation.specs)
    if as_json:
        output.print_json({"ok": True, "gradients": texts})
    else:
        output.echo("---\n".join(texts.values()).rstrip("\n"))
