"""Fine-tune MiniLM to tell questions from statements. Tilewright compiles the forward and backward passes.

pip install '.[torch]' transformers
python examples/fine_tune.py
"""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
KINDS = ["statement", "question"]
THINGS = ["the train", "your letter", "this soup", "the old bridge", "our garden", "the library", "my coat"]
STATES = ["late", "ready", "open", "warm", "far from here", "still wet", "very small", "worth a visit"]


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(KINDS)).train()
    compiled = torch.compile(model, backend="tilewright")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def encoded(texts: list[str]) -> dict[str, torch.Tensor]:
        return dict(tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt"))

    texts = [text for a in THINGS for b in STATES for text in (f"{a} is {b}", f"is {a} {b}")]
    for step in range(40):
        chosen = torch.randperm(len(texts))[:16]
        loss = compiled(**encoded([texts[n] for n in chosen]), labels=chosen % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 9:
            print(f"step {step + 1}: loss {loss.item():.3f}")

    unseen = ["is the museum closed", "the museum is closed"]
    with torch.no_grad():
        answers = compiled.eval()(**encoded(unseen)).logits.argmax(-1)
    for text, answer in zip(unseen, answers, strict=True):
        print(f"{text}: {KINDS[answer]}")


if __name__ == "__main__":
    main()
