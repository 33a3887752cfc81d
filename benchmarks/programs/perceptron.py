"""Training a two-layer perceptron by minibatch gradient descent with momentum."""

import numpy as np

SIZE, SMALL, TOLERANCE = 8000, 150, 1e-5


def forward(X, W1, b1, W2, b2):
    hidden = np.tanh(X.dot(W1) + b1)
    scores = hidden.dot(W2) + b2
    scores -= scores.max(axis=1, keepdims=True)
    exp_scores = np.exp(scores)
    return hidden, exp_scores / exp_scores.sum(axis=1, keepdims=True)


def momentum_step(param, velocity, grad, lr, momentum=0.9):
    velocity *= momentum
    velocity -= lr * grad
    param += velocity


def perceptron(X, y, W1, b1, W2, b2, epochs, batch_size, lr, reg):
    """Train the weights in place; return each epoch's loss and the final accuracy."""
    n = X.shape[0]
    vW1, vb1 = np.zeros_like(W1), np.zeros_like(b1)
    vW2, vb2 = np.zeros_like(W2), np.zeros_like(b2)
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for start in range(0, n, batch_size):
            Xb, yb = X[start : start + batch_size], y[start : start + batch_size]
            m = len(yb)
            hidden, probs = forward(Xb, W1, b1, W2, b2)
            losses[epoch] += -np.log(probs[np.arange(m), yb]).sum() / n

            dscores = probs.copy()
            dscores[np.arange(m), yb] -= 1
            dscores /= m
            dW2 = hidden.T @ dscores + reg * W2
            db2 = dscores.sum(axis=0)
            dhidden = (dscores @ W2.T) * (1 - hidden**2)
            dW1 = Xb.T @ dhidden + reg * W1
            db1 = np.sum(dhidden, axis=0)

            momentum_step(W1, vW1, dW1, lr)
            momentum_step(b1, vb1, db1, lr)
            momentum_step(W2, vW2, dW2, lr)
            momentum_step(b2, vb2, db2, lr)
        lr *= 0.9
    _, probs = forward(X, W1, b1, W2, b2)
    return losses, np.mean(np.argmax(probs, axis=1) == y)


def inputs(rng, size):
    features, hidden, classes = 64, 128, 10
    y = rng.integers(0, classes, size)
    X = rng.standard_normal((classes, features))[y] + rng.standard_normal((size, features))
    W1, W2 = rng.normal(0, 0.1, (features, hidden)), rng.normal(0, 0.1, (hidden, classes))
    X, W1, b1, W2, b2 = (a.astype(np.float32) for a in (X, W1, np.zeros(hidden), W2, np.zeros(classes)))
    return X, y, W1, b1, W2, b2, 4, 128, 0.02, 1e-3
