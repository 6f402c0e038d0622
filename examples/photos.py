"""Classify the two photos that come with scikit-learn, with a pretrained ResNet-18."""

from pathlib import Path

from sklearn.datasets import load_sample_images

import wingrad as wg

MODEL = "timm/resnet18.a1_in1k"


def main() -> None:
    print(f"Classifying two photos with {MODEL} (a 47 MB download, the first time)")
    try:
        classify = wg.models.Classifier(MODEL)
    except wg.WingradError as error:
        print(f"Skipped, as this part needs the model: {error}")
        return
    for photo in load_sample_images().filenames:
        print(Path(photo).name)
        for prediction in classify(photo, top=3):
            print(f"  {prediction.probability:6.1%}  {prediction.name}")


if __name__ == "__main__":
    main()
