"""Train on January's rows, update on February's without January's, and predict with uncertainty."""

import numpy as np

import priorloop

generator = np.random.default_rng(0)
CENTRES = {"apple": [150, 7], "plum": [60, 4], "melon": [1500, 16]}  # grams, centimetres


def harvest(*fruits):
    labels = generator.choice(fruits, 200)
    return np.array([CENTRES[label] for label in labels]) * generator.normal(1, 0.1, (200, 2)), labels


priorloop.train(*harvest("apple", "melon"), method="kron").save("january.ckpt")

model = priorloop.load("january.ckpt")
model.update(*harvest("apple", "plum"))  # plums are new, and melons are out of season
model.save("february.ckpt")

x, y = harvest("apple", "plum", "melon")
predictions = model.predict(x)
accuracy = (predictions.prediction == y).mean()
print(f"{accuracy:.0%} right among {model.classes}. Least sure of {x[predictions.entropy.argmax()].round(1)}.")
