"""Files of the Hugging Face hub, through its cache.

That a model lacks a file has a meaning: without a modules.json, it pools in another way. So a file
is absent only if the hub has said so, and the cache keeps that answer as it keeps a file.
"""

from contextlib import suppress
from pathlib import Path

from wingrad.errors import FileError


def fetch(name: str, filename: str, refresh: bool) -> Path | None:
    """None if the model lacks the file. With `refresh`, the cache serves only without a network."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if not refresh:
            cached = hub.try_to_load_from_cache(name, filename)
            if isinstance(cached, str):
                return Path(cached)
            if cached is not None or _is_unlisted(name, filename):
                return None
        return Path(hub.hf_hub_download(name, filename))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise FileError(
            f"{name} is neither a folder nor a public model on the Hugging Face hub; "
            "check the name, or set HF_TOKEN if the model is private"
        ) from None
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__ or error
    except Exception as error:  # the kinds differ between the hub client's HTTP libraries
        cause = error
    if getattr(getattr(cause, "response", None), "status_code", None) == 404:
        _keep_absence(name, filename)
        return None
    detail = str(cause).strip().partition("\n")[0]
    raise FileError(
        f"{filename} of {name} is not in the cache and could not be downloaded; check the name "
        f"and connect to the network once, or put the files of https://huggingface.co/{name} "
        f"in a folder and give its path ({detail})"
    ) from cause


def _is_unlisted(name: str, filename: str) -> bool:
    """`hf download` asks for no absent file, but its later versions keep the list of all files."""
    import huggingface_hub as hub

    if hasattr(hub, "get_cached_repo_tree"):
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            return all(file.path != filename for file in hub.get_cached_repo_tree(name))
    return False


def _keep_absence(name: str, filename: str) -> None:
    """As the hub's client does, but only if the refusal names a revision, as a mirror's may not."""
    from huggingface_hub import try_to_load_from_cache

    if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        snapshot = Path(config).parent
        marker = snapshot.parents[1] / ".no_exist" / snapshot.name / filename
        with suppress(OSError):  # a cache may be read-only
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
