"""Why the hub did not give a model."""

from biastrace.settings.sources import ModelSource


def why_not_fetched(source: ModelSource, error: BaseException) -> str:
    """A sentence that opens with the model's name, without its full stop."""
    from huggingface_hub import constants, errors

    # The client wraps the first cause in "not found in the cache".
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    answers = [one for one in causes if isinstance(one, errors.HfHubHTTPError)]
    statuses = [answer.response.status_code for answer in answers]
    if any(isinstance(one, errors.GatedRepoError) for one in answers):
        why = "is gated. Accept its terms on its page on the hub, then run `hf auth login`"
    elif any(isinstance(one, errors.RevisionNotFoundError) for one in answers):
        why = f"has no revision {source.revision!r} on the hub. Correct `revision`, or drop it"
    elif {401, 404} & set(statuses):
        why = (
            "is not a folder, and the hub has no public model of that name. Check its spelling, "
            "or for a private model run `hf auth login`"
        )
    elif 403 in statuses:
        why = "was refused (HTTP 403). Check its name, your token's rights and any proxy"
    elif statuses:
        why = f"could not be fetched: the hub answered with HTTP {statuses[0]}. Try again later"
    elif constants.HF_HUB_OFFLINE:
        why = "is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Unset it"
    elif system := next((one for one in causes if getattr(one, "filename", None)), None):
        why = f"could not be stored ({system}). Set HF_HOME to a folder with room"
    else:
        why = (
            "is not in the Hugging Face cache, and the hub cannot be reached "
            f"({type(causes[-1]).__name__}). Check the network, or name a folder"
        )
    return f"{source.id} {why}"
