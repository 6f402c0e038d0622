"""Train a classifier of handwritten digits through placeholders and a Session."""

import numpy as np
from sklearn.datasets import load_digits
from training import small_cnn

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import optim

EPOCHS, BATCH_SIZE = 8, 50


def main() -> None:
    wg.manual_seed(0)
    random, digits = np.random.default_rng(0), load_digits()
    pixels = (digits.images[:, None] / 16).astype(np.float32)
    train, test = np.split(random.permutation(len(pixels)), [1500])

    model = small_cnn(side=8)
    with wg.Graph() as graph:
        images = wg.placeholder(("batch", 1, 8, 8), name="images")
        labels = wg.placeholder(("batch",), wg.int64, name="labels")
        loss = F.cross_entropy(model.train()(images), labels)
        optimizer = optim.Adam(model.parameters(), lr=2e-3)
        step = optimizer.minimize(loss)
        # The same weights again, without dropout and with the running statistics.
        accuracy = (model.eval()(images).argmax(1) == labels).float().mean()

    def feeds(rows: np.ndarray) -> dict[wg.Tensor, np.ndarray]:
        return {images: pixels[rows], labels: digits.target[rows]}

    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    with wg.Session(graph) as session:
        for epoch in range(1, EPOCHS + 1):
            batches = random.permutation(train).reshape(-1, BATCH_SIZE)
            losses = [session.run([loss, step], feeds(batch))[0] for batch in batches]
            schedule.step()
            score = session.run(accuracy, feeds(test))
            print(f"epoch {epoch}/{EPOCHS}: loss {np.mean(losses):.3f}, test accuracy {score:.2%}")


if __name__ == "__main__":
    main()
