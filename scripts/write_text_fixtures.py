"""Writes the embeddings of sentence-transformers, and tiny random encoders, for crates/cssr-text/tests.

Requires sentence-transformers. Run it from the repository root.
"""

import json
import string
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer, models
from tokenizers import Tokenizer, pre_tokenizers, processors
from tokenizers.models import WordPiece

DIRECTORY = Path("crates/cssr-text/tests/fixtures")
PUBLISHED_NAMES = ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"]
SPECIAL_TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
TOKENS = [*SPECIAL_TOKENS, *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
TEXTS = [
    "How do I top up my card?",
    "",
    "  CAFÉ  crème\tbrûlée\n",
    "🙂👍🏽 ok",
    "私のカードはまだ届いていません",
    "Где моя карта? أين بطاقتي",
    "[SEP] <s> \u200b\u0000 =1+1",
    "the quick brown fox jumps over the lazy dog " * 80,
]


def write_tiny_encoder(model_type: str, pooling_mode: str, prompt: str | None) -> Path:
    torch.manual_seed(0)
    tokenizer = Tokenizer(WordPiece({token: index for index, token in enumerate(TOKENS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    sizes = {"hidden_dim": 8} if model_type == "distilbert" else {"intermediate_size": 8}
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(TOKENS),
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=50,
        initializer_range=0.5,
        pad_token_id=1,
        **sizes,
    )
    directory = DIRECTORY / model_type
    with tempfile.TemporaryDirectory() as scratch:
        transformers.AutoModel.from_config(config).save_pretrained(scratch)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="[PAD]", sep_token="[SEP]"
        ).save_pretrained(scratch)
        modules = [
            models.Transformer(scratch, max_seq_length=40),
            models.Pooling(8, pooling_mode, include_prompt=False),
        ]
        prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {}
        SentenceTransformer(modules=modules, **prompts).save(str(directory), create_model_card=False)
    return directory


def main() -> None:
    sources = {name: f"sentence-transformers/{name}" for name in PUBLISHED_NAMES}
    for model_type, pooling_mode, prompt in [
        ("bert", "mean", "query "),
        ("distilbert", "max", None),
        ("roberta", "cls", None),
        ("mpnet", "mean_sqrt_len_tokens", None),
    ]:
        sources[model_type] = str(write_tiny_encoder(model_type, pooling_mode, prompt))
    expected = {name: torch.from_numpy(SentenceTransformer(source).encode(TEXTS)) for name, source in sources.items()}
    save_file(expected, DIRECTORY / "embeddings.safetensors")
    (DIRECTORY / "texts.json").write_text(json.dumps(TEXTS, indent=1) + "\n")


if __name__ == "__main__":
    main()
