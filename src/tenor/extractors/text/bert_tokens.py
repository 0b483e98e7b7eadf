"""Texts as the input of the BERTs that MMSA's models fine-tune. Only a vocabulary is fetched, and no weights."""

import re
from collections.abc import Sequence

import numpy as np
from tokenizers.implementations import BertWordPieceTokenizer

from tenor.extractors import pretrained
from tenor.system.progress import log

_POSITIONS = 512
_VOCABULARY_HASHES = {
    "google-bert/bert-base-uncased": "07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3",
    "google-bert/bert-base-chinese": "45bbac6b341c319adc98a532532882e91a9cefc0329aa57bac9ae761c27b291c",
}


def bert_for(texts: Sequence[str]) -> str:
    """The field's papers use English or Chinese BERT. This is the one for most of these texts."""
    chinese = [bool(re.search("[一-鿿]", text)) for text in texts if text]
    return f"google-bert/bert-base-{'chinese' if 2 * sum(chinese) > len(chinese) else 'uncased'}"


def bert_inputs(texts: Sequence[str]) -> np.ndarray:
    """(texts, 3, tokens): ids from [CLS] to [SEP], the attention mask and the segments, right-padded with zeros."""
    name = bert_for(texts)
    vocabulary = pretrained.single_file(name, "vocab.txt", _VOCABULARY_HASHES[name])
    tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=name.endswith("uncased"))
    tokenizer.enable_truncation(_POSITIONS)
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(list(texts))
    log.info("text_bert holds the tokens of %s.", name)
    if cut := sum(bool(text.overflowing) for text in encoded):
        log.warning("In text_bert, %d texts are cut to BERT's %d tokens.", cut, _POSITIONS)
    return np.array([(text.ids, text.attention_mask, text.type_ids) for text in encoded], np.int64)
