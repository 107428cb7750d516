import pytest
from support.onnx_models import check_op, random


@pytest.mark.one_in(3)
@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_weighted_grams_with_skips(mode):
    check_op(
        "TfIdfVectorizer",
        random(3, 41, dtype="int64") % 3,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        ngram_counts=[0, 2, 6],
        ngram_indexes=[0, 1, 2, 3, 4],
        pool_int64s=[2, 7, 0, 1, 2, 2, 1, 0, 2],
        weights=[0.5, 2.0, 3.0, 4.0, 5.0],
    )
