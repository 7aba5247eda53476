from tests.builders import obj


def analyzer(when="", filters=None, message="holds", **fields):
    outcomes = [{"pass": {"when": when, "message": message}}, {"fail": {"message": "does not hold"}}]
    return {"nodeResources": {"outcomes": outcomes, **({"filters": filters} if filters else {}), **fields}}


def spec(*analyzers, kind="Preflight", **fields):
    return obj("troubleshoot.sh/v1beta2", kind, "app", spec={"analyzers": list(analyzers), **fields})


def only(result):
    """The one entry of a JSON report, with its verdict."""
    ((verdict, (entry,)),) = result.json.items()
    return {"verdict": verdict, "notes": [], **entry}
