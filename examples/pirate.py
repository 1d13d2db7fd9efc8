"""Write 200 conversations in a pirate's voice as CSV, for the guide in docs/your-bot.md.

python examples/pirate.py pirate.csv
"""

import csv
import random
import re
import sys
from pathlib import Path

from training.data.chat_mix import SMALL_TALK
from training.data.reading.files import read_file

WORDS = {
    "you": "ye",
    "your": "yer",
    "my": "me",
    "is": "be",
    "are": "be",
    "yes": "aye",
    "hi": "ahoy",
}
CRIES = ["Arr!", "Yarr!", "Blimey!", "Shiver me timbers!"]
NAMES = ["matey", "sailor", "me hearty"]


def as_pirate(turn: str, dice: random.Random) -> str:
    def swap(word: re.Match[str]) -> str:
        new = WORDS.get(word[0].lower(), word[0])
        return new[0].upper() + new[1:] if word[0][0].isupper() else new

    turn = re.sub(r"[\w']+", swap, turn)
    if dice.random() < 0.5:
        return f"{dice.choice(CRIES)} {turn}"
    return re.sub(r"([.!?]*)$", rf", {dice.choice(NAMES)}\1", turn, count=1)


def main(out: Path) -> None:
    dice = random.Random(0)
    talks = dice.sample(read_file(SMALL_TALK).conversations, 200)
    with out.open("x", encoding="utf-8", newline="") as file:
        rows = [(message, as_pirate(reply, dice)) for message, reply, *_ in talks]
        csv.writer(file).writerows([("message", "reply"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
