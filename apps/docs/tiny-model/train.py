"""Trains the chat example's toy model to recite answers.txt. It needs torch and transformers.

    python apps/docs/tiny-model/train.py FOLDER
    npm run -s plumb -- quantize FOLDER --type q8_0 --out apps/docs/public/tiny.gguf

answers.txt was written by a language model. Each paragraph has ways to ask, and then the answer; the last answer is
for everything else.
"""

import random
import string
import sys
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

STEPS = 1400
END = "<|im_end|>"
# The model never saw a second turn, so its template keeps only the last message.
TEMPLATE = "<|im_start|>{{ messages[-1]['content'] | lower }}<|im_end|>"

paragraphs = Path(__file__).with_name("answers.txt").read_text().strip().split("\n\n")
topics = [(asked.lower().split(" | "), answer) for asked, answer in (each.split("\n") for each in paragraphs)]


def train_tokenizer() -> PreTrainedTokenizerFast:
    bpe = ByteLevelBPETokenizer()
    texts = [text for questions, answer in topics for text in [*questions, answer]]
    bpe.train_from_iterator(texts, vocab_size=768, special_tokens=["<|im_start|>", END], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token=END, chat_template=TEMPLATE)


def made_up_word() -> str:
    return "".join(random.choices(string.ascii_lowercase, k=random.randint(2, 7)))


def reworded(question: str) -> str:
    """Adds and drops words, so that the model goes by a question's gist."""
    words = [word for word in question.rstrip("?.").split() if random.random() > 0.05]
    if random.random() < 0.4:
        filler = random.choice(["please", "so", "the", "a", "it", "you", "now", "really", made_up_word()])
        words.insert(random.randint(0, len(words)), filler)
    return " ".join(words) + random.choice(["?", "?", ".", "!", ""])


def example() -> tuple[str, str]:
    if random.random() > 0.15:
        questions, answer = random.choice(topics)
        return reworded(random.choice(questions)), answer
    opening = random.choice(["", "what is", "what is the", "how do i", "who is", "why is", "tell me about", "can you"])
    return reworded(" ".join([opening, *(made_up_word() for _ in range(random.randint(1, 5)))])), topics[-1][1]


def loss_on(count: int, answer_tokens: int) -> torch.Tensor:
    inputs, labels = [], []
    for question, answer in (example() for _ in range(count)):
        prompt = tokenizer.encode(f"<|im_start|>{question}{END}")
        reply = tokenizer.encode(answer + END)[:answer_tokens]
        inputs.append(torch.tensor(prompt + reply))
        labels.append(torch.tensor([-100] * len(prompt) + reply))
    pad = torch.nn.utils.rnn.pad_sequence
    return model(pad(inputs, batch_first=True), labels=pad(labels, batch_first=True, padding_value=-100)).loss


random.seed(1)
torch.manual_seed(1)
torch.set_num_threads(1)
tokenizer = train_tokenizer()
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=STEPS, pct_start=0.1)
for step in range(STEPS):
    # Reciting is easy and choosing the answer is hard, so most examples stop after its first words.
    loss = loss_on(4, answer_tokens=512) + loss_on(16, answer_tokens=3)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f}", flush=True)

model.save_pretrained(sys.argv[1])
tokenizer.save_pretrained(sys.argv[1])
