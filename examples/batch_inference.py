"""Run a model over a dataset on Ray Data. It is compiled once, and each worker gets the machine code.

    pip install . 'ray[data]'
    python examples/batch_inference.py     # a small encoder on random tokens, on this machine
    python examples/batch_inference.py --model m.onnx --input rows.parquet --output results --address auto

The input has a column for each of the model's inputs, whose first axis must be dynamic. The output adds a
column for each of its outputs. A cluster's nodes need the same Tilewright, and must see both paths. If their
processors differ, name them all: --target cpu:x86-64-v3+x86-64-v4.
"""

import argparse
import sys

import numpy as np
import ray
from encoder import bert_encoder

import tilewright as tw
from tilewright.tune.ray_session import ray_session


class Predictor:
    def __init__(self, model: ray.ObjectRef) -> None:
        self.model: tw.Model = ray.get(model)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        inputs = {
            x.name: np.stack(batch[x.name]).astype(x.dtype, casting="same_kind") for x in self.model.inputs
        }
        return {**batch, **self.model(**inputs)}


def random_tokens(rows: int, length: int, vocabulary: int) -> ray.data.Dataset:
    ids = np.random.default_rng(0).integers(vocabulary, size=(rows, length))
    return ray.data.from_items([{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", help="anything that tw.compile takes")
    parser.add_argument("--input", help="a Parquet file or folder")
    parser.add_argument("--output", help="a folder for Parquet files")
    parser.add_argument("--address", default="local", help="HOST:PORT or auto (default: start Ray here)")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="of each worker (default: 1)")
    parser.add_argument("--batch-size", type=int, default=32)
    settings = parser.parse_args()
    if (settings.model is None) != (settings.input is None):
        parser.error("give both --model and --input, or neither")

    source = settings.model or bert_encoder(2, 64, 4, 16, 1000, batch="batch")
    model = tw.compile(source, settings.target, threads=settings.threads)
    with ray_session(settings.address):
        rows = ray.data.read_parquet(settings.input) if settings.input else random_tokens(256, 16, 1000)
        # One core is left for reading and writing.
        workers = max(int(ray.cluster_resources()["CPU"] - 1) // settings.threads, 1)
        results = rows.map_batches(
            Predictor,
            fn_constructor_args=[ray.put(model)],
            batch_size=settings.batch_size,
            num_cpus=min(settings.threads, ray.cluster_resources()["CPU"] - 1),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        )
        if settings.output:
            results.write_parquet(settings.output)
        else:
            results = results.materialize()
            print(f"{results.count()} rows of {', '.join(results.columns())}")


if __name__ == "__main__":
    try:
        main()
    except tw.Error as error:
        sys.exit(f"error: {error}")
