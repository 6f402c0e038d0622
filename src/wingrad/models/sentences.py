"""From a sentence to class names and probabilities, by a folder from `wingrad train`."""

from wingrad import io
from wingrad.core.device import DeviceLike, as_device
from wingrad.core.mode import no_grad
from wingrad.errors import FileError, WingradError
from wingrad.graph import function
from wingrad.models.classifier import Prediction, likeliest
from wingrad.models.hub import Source, locate, read_config
from wingrad.models.textcnn import TextCNN
from wingrad.models.tokenizer import Tokenizer


def is_for_sentences(source: Source) -> bool:
    return read_config(source).get("architecture") == "textcnn"


class SentenceClassifier:
    """A TextCNN together with its tokenizer and its class names."""

    def __init__(self, source: Source, device: DeviceLike = None) -> None:
        self._device = as_device(device)
        config, weights = read_config(source), io.load(locate(source, "model.safetensors"))
        self.tokenizer = Tokenizer.load(locate(source, "tokenizer.json"))
        try:
            self.class_names = list(map(str, config["label_names"]))
            self.model = TextCNN(self.tokenizer.vocabulary_size, len(self.class_names)).eval()
            self.model.load_state_dict(weights)
        except (KeyError, TypeError, WingradError) as error:
            raise FileError(f"the files of {source} do not make up one TextCNN: {error}") from None
        self.model.to(self._device)
        self._logits = function(lambda model, tokens: model(tokens))

    def __call__(self, sentence: str, top: int = 5) -> list[Prediction]:
        """The `top` likeliest classes, the likeliest first."""
        with no_grad():
            logits = self._logits(self.model, self.tokenizer([sentence]).to(self._device))[0].cpu()
        if not logits.isfinite().all():
            raise FileError(f"the model's output for {sentence!r} is not finite; train it again")
        return likeliest(logits.softmax(0), self.class_names, top)
