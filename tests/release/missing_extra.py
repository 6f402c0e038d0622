"""In an environment without extras: the command that an error gives must remove that error."""

import re
import subprocess
import sys
from pathlib import Path

TOKENIZE = "from wingrad.models import Tokenizer; assert Tokenizer.train(['a'])(['a'])[0, 0] == 2"


def follow_the_advice(cause):
    failed = subprocess.run([sys.executable, "-I", "-c", TOKENIZE], capture_output=True, text=True)
    advice = re.search(f"MissingDependencyError: .*{cause}.*run `(.*)`", failed.stderr)
    assert advice, failed.stderr
    print(advice[0])
    subprocess.run(f"{advice[1]} --quiet", shell=True, check=True)
    subprocess.run([sys.executable, "-I", "-c", TOKENIZE], check=True)


follow_the_advice("needs tokenizers: ")

pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
subprocess.run([*pip, "tokenizers==0.21.4"], check=True)
follow_the_advice("but 0.21.4 is installed")

(package,) = Path(sys.prefix).glob("lib/*/site-packages/tokenizers")
(library,) = package.glob("*.so")
library.write_bytes(b"")
follow_the_advice("fails to import")
