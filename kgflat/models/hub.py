"""Loading pretrained models through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError

from safetensors import SafetensorError
lazy from transformers import AutoConfig
lazy from transformers.utils import logging

from kgflat.errors import KGFlatError, first_line

# transformers' model types, by the key of the predictor that takes them.
_FAMILIES = {"seq2seq": ("t5", "mt5"), "masked": ("bert", "distilbert")}


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Report a failure in one line, and drop warnings about tied or unused weights, which callers check."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except UnpicklingError as error:  # torch's own message advises to run the pickle
        raise KGFlatError(f"cannot load {what}: its weights file is not one of plain tensors") from error
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise KGFlatError(f"cannot load {what}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)


def require_family(name: str, predictor: str) -> None:
    """Refuse a backbone that this predictor does not take, and name the predictor that does."""
    kind = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
    fitting = next((key for key, kinds in _FAMILIES.items() if kind in kinds), None)
    if fitting is None:
        raise KGFlatError(f"it is a {kind} model, not {' or '.join(_FAMILIES[predictor])}")
    if fitting != predictor:
        raise KGFlatError(f"it is a {kind} model, which needs --model.predictor {fitting}")
