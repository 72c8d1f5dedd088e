"""SetFit (Tunstall et al., 2022), with the settings of its own multi-label notebook. It needs `pip install setfit`."""

import tempfile
from collections.abc import Sequence

import numpy as np


def fit_and_predict(
    encoder: str, texts: Sequence[str], labels: np.ndarray, new_texts: Sequence[str], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tunes `encoder` on the labelled texts, and returns the (n, c) probabilities and tags of `new_texts`."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder, multi_target_strategy="one-vs-rest")
    rows = Dataset.from_dict({"text": list(texts), "label": labels.astype(int).tolist()})
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            num_iterations=20,
            seed=seed,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model, arguments, train_dataset=rows).train()
    probabilities = np.asarray(model.predict_proba(list(new_texts), as_numpy=True))
    return probabilities, probabilities > 0.5
