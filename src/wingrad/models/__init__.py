"""Networks, and their pretrained weights."""

from wingrad.models.classifier import Classifier
from wingrad.models.pretrained import Pretrained, from_pretrained
from wingrad.models.resnet import ResNet, resnet18, resnet34, resnet50, resnet101, resnet152
from wingrad.models.sentences import SentenceClassifier
from wingrad.models.textcnn import TextCNN
from wingrad.models.tokenizer import Tokenizer
from wingrad.models.unet import UNet
from wingrad.models.vgg import VGG, vgg16

__all__ = [
    "VGG",
    "Classifier",
    "Pretrained",
    "ResNet",
    "SentenceClassifier",
    "TextCNN",
    "Tokenizer",
    "UNet",
    "from_pretrained",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "vgg16",
]
