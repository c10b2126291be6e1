"""Aligns sequences from a FASTA file, and logs the scores."""

import logging
from pathlib import Path

import numpy as np

logging.basicConfig(level=logging.INFO)


def read_fasta(path):
    for record in Path(path).read_text().split(">")[1:]:
        name, _, letters = record.partition("\n")
        yield name, np.frombuffer(letters.strip().encode(), np.uint8)


def score(a, b, gap=-2):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            match = table[i - 1, j - 1] + (3 if a[i - 1] == b[j - 1] else -1)
            table[i, j] = max(0, match, table[i - 1, j] + gap, table[i, j - 1] + gap)
    return int(table.max())


def checksum(letters):
    total = 1
    for letter in letters:
        total = total * 257 + int(letter)
    return total % 1000


def compare_all(records):
    for name, letters in records[1:]:
        try:
            logging.info("%s %d %d", name, score(records[0][1], letters), checksum(letters))
        except MemoryError:
            logging.warning("%s is too long", name)


Path("reads.fa").write_text(f">a\n{'ACGT' * 40}\n>b\n{'AGGTC' * 30}\n")
compare_all(list(read_fasta("reads.fa")))
